# Every element type, under NumPy's or ml_dtypes' name. `xla` is its name in XLA's text.

bool: {family: bool, bits: 1, xla: pred}

int2: {family: integer, bits: 2, xla: s2}
int4: {family: integer, bits: 4, xla: s4}
int8: {family: integer, bits: 8, xla: s8}
int16: {family: integer, bits: 16, xla: s16}
int32: {family: integer, bits: 32, xla: s32}
int64: {family: integer, bits: 64, xla: s64}
uint2: {family: integer, bits: 2, xla: u2}
uint4: {family: integer, bits: 4, xla: u4}
uint8: {family: integer, bits: 8, xla: u8}
uint16: {family: integer, bits: 16, xla: u16}
uint32: {family: integer, bits: 32, xla: u32}
uint64: {family: integer, bits: 64, xla: u64}

float4_e2m1fn: {family: floating, bits: 4, xla: f4e2m1fn}
float8_e3m4: {family: floating, bits: 8, xla: f8e3m4}
float8_e4m3: {family: floating, bits: 8, xla: f8e4m3}
float8_e4m3b11fnuz: {family: floating, bits: 8, xla: f8e4m3b11fnuz}
float8_e4m3fn: {family: floating, bits: 8, xla: f8e4m3fn}
float8_e4m3fnuz: {family: floating, bits: 8, xla: f8e4m3fnuz}
float8_e5m2: {family: floating, bits: 8, xla: f8e5m2}
float8_e5m2fnuz: {family: floating, bits: 8, xla: f8e5m2fnuz}
float8_e8m0fnu: {family: floating, bits: 8, xla: f8e8m0fnu}
bfloat16: {family: floating, bits: 16, xla: bf16}
float16: {family: floating, bits: 16, xla: f16}
float32: {family: floating, bits: 32, xla: f32}
float64: {family: floating, bits: 64, xla: f64}

complex64: {family: complex, bits: 64, xla: c64}
complex128: {family: complex, bits: 128, xla: c128}
