// What ONNX cannot say: a clamp whose bounds are attributes, and rescales.
func.func @main(%x: tensor<256xi32>, %y: tensor<256xf16>, %q: tensor<64x4xi8>) -> (tensor<256xi32>, tensor<256xf16>, tensor<64x1xi32>, tensor<64x1xi32>, tensor<64x1xi16>) {
  %0 = tosa.clamp %x {min_val = -7 : i32, max_val = 90 : i32} : (tensor<256xi32>) -> tensor<256xi32>
  %1 = tosa.clamp %y {min_val = -0.0 : f16, max_val = 6.0 : f16} : (tensor<256xf16>) -> tensor<256xf16>
  %multiplier = "tosa.const"() <{values = dense<1518500250> : tensor<1xi32>}> : () -> tensor<1xi32>
  %shift = "tosa.const"() <{values = dense<32> : tensor<1xi8>}> : () -> tensor<1xi8>
  %zero = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %2 = tosa.rescale %q, %multiplier, %shift, %shift, %zero {input_unsigned = false, output_unsigned = false, per_channel = false, rounding_mode = DOUBLE_ROUND, scale32 = true} : (tensor<64x4xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi32>) -> tensor<64x4xi32>
  %3 = tosa.reduce_max %2 {axis = 1 : i32} : (tensor<64x4xi32>) -> tensor<64x1xi32>
  %4 = tosa.reduce_sum %2 {axis = 1 : i32} : (tensor<64x4xi32>) -> tensor<64x1xi32>
  %zero8 = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %zero16 = "tosa.const"() <{values = dense<0> : tensor<1xi16>}> : () -> tensor<1xi16>
  %5 = tosa.rescale %q, %multiplier, %shift, %zero8, %zero16 {input_unsigned = true, output_unsigned = false, per_channel = false, rounding_mode = SINGLE_ROUND, scale32 = true} : (tensor<64x4xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi16>) -> tensor<64x4xi16>
  %6 = tosa.reduce_max %5 {axis = 1 : i32} : (tensor<64x4xi16>) -> tensor<64x1xi16>
  return %0, %1, %3, %4, %6 : tensor<256xi32>, tensor<256xf16>, tensor<64x1xi32>, tensor<64x1xi32>, tensor<64x1xi16>
}
