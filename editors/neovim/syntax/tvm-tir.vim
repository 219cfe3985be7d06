if exists('b:current_syntax')
  finish
endif

runtime! syntax/python.vim

syntax match tirBuiltin /\v<[TIR](\.\w+)+/
syntax match tirType /\v<T\.(Buffer|handle|void|(u?int\d+|b?float\d+|bool)(x\d+)?)>/
syntax match tirType /\v<R\.(Tensor|Shape|Tuple|Callable|Prim|Any|Object)>/

highlight default link tirBuiltin Function
highlight default link tirType Type

let b:current_syntax = 'tvm-tir'
