op: XlaReplicaId
traits: [per_replica]
function: {name: replica_id}
stablehlo: replica_id
doc: |
  Gives this replica's position, or 0 outside any replicated program.

outputs:
  id:
    spec: tensor(int32, [])
    doc: The replica's id.

example: |
  >>> xlaops.replicate(xlaops.replica_id, 3)().tolist()
  [0, 1, 2]
