doc: The rows that one replica takes in a routing.

constraints:
  - id: capacity_in_range
    require: 0 <= capacity < 2147483648
    error: capacity must be from 0 to 2147483647, got {capacity}
