; inherits: python

((attribute
  object: (identifier) @namespace
  attribute: (identifier) @function.builtin)
 (#any-of? @namespace "T" "I" "R"))

((attribute
  object: (identifier) @namespace
  attribute: (identifier) @type.builtin)
 (#eq? @namespace "T")
 (#match? @type.builtin "^(Buffer|handle|void|(u?int[0-9]+|b?float[0-9]+|bool)(x[0-9]+)?)$"))

((attribute
  object: (identifier) @namespace
  attribute: (identifier) @type.builtin)
 (#eq? @namespace "R")
 (#any-of? @type.builtin "Tensor" "Shape" "Tuple" "Callable" "Prim" "Any" "Object"))
