vim.filetype.add({ extension = { tir = "tvm-tir", relax = "tvm-tir", relay = "tvm-relay", rly = "tvm-relay" } })
