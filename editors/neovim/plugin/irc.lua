if vim.fn.has("nvim-0.11") == 0 then
  vim.notify("irc needs Neovim 0.11 or later", vim.log.levels.WARN)
  return
end

vim.lsp.enable("irc")

vim.api.nvim_create_user_command("IrcPasses", function(command)
  require("irc.passes").show(vim.api.nvim_get_current_buf(), command.args, { line = vim.fn.line(".") - 1 })
end, {
  desc = "Show this file after some passes",
  nargs = "*",
  complete = function(lead)
    return require("irc.passes").complete(lead)
  end,
})

vim.api.nvim_create_user_command("IrcCode", function(command)
  require("irc.passes").show(vim.api.nvim_get_current_buf(), "", { emit = command.args, line = vim.fn.line(".") - 1 })
end, {
  desc = "Show the code that is generated for this file",
  nargs = 1,
  complete = function(lead)
    return vim.tbl_filter(function(name)
      return vim.startswith(name, lead)
    end, { "asm", "cuda", "llvm-ir", "opencl", "ptx" })
  end,
})

vim.api.nvim_set_hl(0, "IrcLinked", { default = true, link = "Visual" })

-- Neovim itself only logs a missing server.
vim.api.nvim_create_autocmd("FileType", {
  group = vim.api.nvim_create_augroup("irc", {}),
  pattern = { "tvm-tir", "tvm-relay" },
  once = true,
  callback = function()
    local cmd = vim.lsp.config.irc.cmd
    if type(cmd) == "table" and vim.fn.executable(cmd[1]) == 0 then
      vim.notify(cmd[1] .. " was not found. Run `cargo install --path .` in irc's repository.", vim.log.levels.WARN)
    end
  end,
})
