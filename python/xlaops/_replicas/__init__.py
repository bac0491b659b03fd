"""Where replicas run: on devices, on one shared device, or in many processes."""
