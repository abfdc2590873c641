// What ONNX cannot say: a clamp whose bounds are attributes.
func.func @main(%x: tensor<256xi32>, %y: tensor<256xf16>) -> (tensor<256xi32>, tensor<256xf16>) {
  %0 = tosa.clamp %x {min_val = -7 : i32, max_val = 90 : i32} : (tensor<256xi32>) -> tensor<256xi32>
  %1 = tosa.clamp %y {min_val = -0.0 : f16, max_val = 6.0 : f16} : (tensor<256xf16>) -> tensor<256xf16>
  return %0, %1 : tensor<256xi32>, tensor<256xf16>
}
