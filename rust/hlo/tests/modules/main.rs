//! The reader, on modules that are put together by hand.

mod building;
mod malformed;
mod reading;
