"""The generator behind `make gen`: it loads the specs, checks them, and runs each emitter."""
