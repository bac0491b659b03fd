"""Routing tokens to experts: where rows land, their wire format, and the ragged product."""
