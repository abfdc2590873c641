// Choices between rescaled values, and convolutions whose windows tile the image or do not.
func.func @main(%a: tensor<8x4xi8>, %b: tensor<8x4xi8>, %mask: tensor<8x4xi1>, %nchw: tensor<1x2x4x6xi8>, %nhwc: tensor<2x4x6x2xi8>, %w: tensor<3x2x3x2xi8>) -> (tensor<8x4xi32>, tensor<8x4xi32>, tensor<8x4xi32>, tensor<8x4xi32>, tensor<1x2x2x3xi32>, tensor<2x2x2x3xi32>, tensor<2x3x4x3xi32>) {
  %m = "tosa.const"() <{values = dense<1518500250> : tensor<1xi32>}> : () -> tensor<1xi32>
  %shift = "tosa.const"() <{values = dense<32> : tensor<1xi8>}> : () -> tensor<1xi8>
  %other = "tosa.const"() <{values = dense<31> : tensor<1xi8>}> : () -> tensor<1xi8>
  %zp = "tosa.const"() <{values = dense<5> : tensor<1xi8>}> : () -> tensor<1xi8>
  %z8 = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %z32 = "tosa.const"() <{values = dense<0> : tensor<1xi32>}> : () -> tensor<1xi32>
  %bias = "tosa.const"() <{values = dense<[1, 2, 3]> : tensor<3xi32>}> : () -> tensor<3xi32>
  %ra = tosa.rescale %a, %m, %shift, %zp, %z32 {input_unsigned = false, output_unsigned = false, per_channel = false, rounding_mode = SINGLE_ROUND, scale32 = true} : (tensor<8x4xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi32>) -> tensor<8x4xi32>
  %rb = tosa.rescale %b, %m, %shift, %zp, %z32 {input_unsigned = false, output_unsigned = false, per_channel = false, rounding_mode = SINGLE_ROUND, scale32 = true} : (tensor<8x4xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi32>) -> tensor<8x4xi32>
  %rc = tosa.rescale %b, %m, %other, %zp, %z32 {input_unsigned = false, output_unsigned = false, per_channel = false, rounding_mode = SINGLE_ROUND, scale32 = true} : (tensor<8x4xi8>, tensor<1xi32>, tensor<1xi8>, tensor<1xi8>, tensor<1xi32>) -> tensor<8x4xi32>
  %0 = tosa.maximum %ra, %rb : (tensor<8x4xi32>, tensor<8x4xi32>) -> tensor<8x4xi32>
  %1 = tosa.maximum %ra, %rc : (tensor<8x4xi32>, tensor<8x4xi32>) -> tensor<8x4xi32>
  %2 = tosa.add %ra, %rb : (tensor<8x4xi32>, tensor<8x4xi32>) -> tensor<8x4xi32>
  %3 = tosa.select %mask, %ra, %rb : (tensor<8x4xi1>, tensor<8x4xi32>, tensor<8x4xi32>) -> tensor<8x4xi32>
  %t = tosa.transpose %nchw {perms = array<i32: 0, 2, 3, 1>} : (tensor<1x2x4x6xi8>) -> tensor<1x4x6x2xi8>
  %4 = tosa.conv2d %t, %w, %bias, %zp, %z8 {acc_type = i32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 3>} : (tensor<1x4x6x2xi8>, tensor<3x2x3x2xi8>, tensor<3xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<1x2x2x3xi32>
  %5 = tosa.conv2d %nhwc, %w, %bias, %zp, %z8 {acc_type = i32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 3>} : (tensor<2x4x6x2xi8>, tensor<3x2x3x2xi8>, tensor<3xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<2x2x2x3xi32>
  %6 = tosa.conv2d %nhwc, %w, %bias, %zp, %z8 {acc_type = i32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>} : (tensor<2x4x6x2xi8>, tensor<3x2x3x2xi8>, tensor<3xi32>, tensor<1xi8>, tensor<1xi8>) -> tensor<2x3x4x3xi32>
  return %0, %1, %2, %3, %4, %5, %6 : tensor<8x4xi32>, tensor<8x4xi32>, tensor<8x4xi32>, tensor<8x4xi32>, tensor<1x2x2x3xi32>, tensor<2x2x2x3xi32>, tensor<2x3x4x3xi32>
}
