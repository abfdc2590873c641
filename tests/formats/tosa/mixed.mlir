// One of each thing that producers write.
#where = loc("model.py":3:1)
#swap = array<i32: 1, 0>
#same = affine_map<(d0, d1) -> (d0, d1)>
!row = tensor<2x3xf32>
!q = !quant.uniform<i8:f32, 5.000000e-01:3>
module @model attributes {our.note = "a } in a \"string\" // is text", unit.flag} {
  func.func private @declared(tensor<2xf32>) -> tensor<2xf32>
  func.func private @twice(%a: !row) -> !row {
    %0 = tosa.add %a, %a : (!row, !row) -> !row
    return %0 : !row
  }
  func.func @main(%x: !row {tosa.tensor_name = "x"} loc("x"), %c: tensor<i1>, %q: tensor<?x4x!q>)
      -> (tensor<3x2xf32> {tosa.tensor_name = "y"}, tensor<4x?x!q>, !row) {
    %w = "tosa.const"() <{values = dense_resource<weights> : tensor<2x3xf32>}> : () -> !row
    %limit = "tosa.const"() <{values = dense<9.0> : tensor<f32>}> : () -> tensor<f32>
    %0 = tosa.sub %x, // A comment can stand anywhere: ( {
                  %w : (!row, !row) -> !row loc(#where)
    %1 = call @twice(%0) : (!row) -> !row
    %2:2 = tosa.cond_if %c (%a = %1) : tensor<i1> (!row) -> (!row, !row) {
    ^bb0(%a: !row):
      %3 = tosa.abs %a : (!row) -> !row
      tosa.yield %3, %w : !row, !row
    } else {
    ^bb0(%a: !row):
      tosa.yield %0, %a : !row, !row
    }
    %empty = tensor.empty() : !row
    %3 = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel", "parallel"]}
        ins(%2#1 : !row) outs(%empty : !row) {
    ^bb0(%in: f32, %out: f32):
      %negated = arith.negf %in : f32
      linalg.yield %negated : f32
    } -> !row
    %4 = "tosa.transpose"(%3) <{perms = #swap}> {tag = "keep"} : (!row) -> tensor<3x2xf32>
    %5 = tosa.transpose %q {perms = array<i32: 1, 0>} : (tensor<?x4x!q>) -> tensor<4x?x!q>
    %6 = tosa.while_loop (%a = %2#0) : (!row) -> !row {
      %7 = tosa.reduce_max %a {axis = 0 : i32} : (!row) -> tensor<1x3xf32>
      %8 = tosa.reduce_max %7 {axis = 1 : i32} : (tensor<1x3xf32>) -> tensor<1x1xf32>
      %scalar = tosa.const_shape {values = dense<> : tensor<0xindex>} : () -> !tosa.shape<0>
      %9 = tosa.reshape %8, %scalar : (tensor<1x1xf32>, !tosa.shape<0>) -> tensor<f32>
      %10 = tosa.greater %limit, %9 : (tensor<f32>, tensor<f32>) -> tensor<i1>
      tosa.yield %10 : tensor<i1>
    } do {
    ^bb0(%a: !row):
      %7 = tosa.add %a, %w : (!row, !row) -> !row
      tosa.yield %7 : !row
    }
    return %4, %5, %6 : tensor<3x2xf32>, tensor<4x?x!q>, !row
  } loc(#late)
}
#late = loc("late")

{-#
  dialect_resources: {
    builtin: {
      weights: "0x040000000000803F0000004000004040000080400000A0400000C040"
    }
  }
#-}
