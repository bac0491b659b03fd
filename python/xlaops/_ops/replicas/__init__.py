"""Where replicas run: on devices, on one shared device, or in many processes."""

from xlaops._ops import ffi

# Now, since an executable that another process compiled is never lowered in this one.
ffi.has_handlers()
