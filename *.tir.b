  × cannot read `*.tir`: no such file or directory
  help: did you mean `*.tir.b`?
