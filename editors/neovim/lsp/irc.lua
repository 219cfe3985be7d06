---@type vim.lsp.Config
return {
  cmd = { "irc-lsp" },
  filetypes = { "tvm-tir", "tvm-relay", "python" },
  root_markers = { ".git" },
  commands = {
    -- The server would answer the code lens with a temporary file, which cannot follow edits.
    ["irc.showPasses"] = function(command)
      local request = command.arguments[1]
      require("irc.passes").show(vim.uri_to_bufnr(request.uri), request.passes, { entry = request.entry })
    end,
  },
}
