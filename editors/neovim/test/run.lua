-- From the repository's root, with irc-lsp on PATH:
--   nvim --clean --headless --cmd 'set rtp^=editors/neovim' -c 'luafile editors/neovim/test/run.lua'
local folder = vim.fn.tempname()
vim.fn.mkdir(folder)

---@param what string
---@param condition fun(): any
local function expect(what, condition)
  assert(vim.wait(20000, condition, 20), "timed out: " .. what)
  io.write("ok: ", what, "\n")
end

---@param name string
---@param lines string[]
local function open(name, lines)
  vim.cmd.only({ mods = { silent = true } })
  vim.fn.writefile(lines, folder .. "/" .. name)
  vim.cmd.edit({ folder .. "/" .. name, mods = { silent = true } })
  expect("the server attaches to " .. name, function()
    return #vim.lsp.get_clients({ bufnr = 0, name = "irc" }) == 1
  end)
end

---@param buffer integer
---@return string
local function text_of(buffer)
  return table.concat(vim.api.nvim_buf_get_lines(buffer, 0, -1, false), "\n")
end

--- Whether the second window has this text.
---@param text string
---@return boolean
local function view_has(text)
  return vim.fn.winnr("$") == 2 and text_of(vim.fn.winbufnr(2)):find(text, 1, true) ~= nil
end

---@param text string
---@return string
local function syntax_at(text)
  local place = vim.fn.searchpos("\\V" .. text, "cnw")
  return vim.fn.synIDattr(vim.fn.synID(place[1], place[2], 1), "name")
end

---@return vim.Diagnostic?
local function unbound_access()
  return vim.iter(vim.diagnostic.get(0)):find(function(diagnostic)
    return diagnostic.code == "unbound-host-access"
  end)
end

local function shows_relax_as_relay()
  open("mlp.relax", vim.fn.readfile("examples/mlp.relax"))
  assert(syntax_at("R.linear") == "tirBuiltin" and syntax_at("R.Tensor") == "tirType", "Relax is coloured")
  vim.cmd("IrcPasses FuseOps")
  expect("a graph pass shows Relay", function()
    return view_has("// After FuseOps") and vim.bo[vim.fn.winbufnr(2)].filetype == "tvm-relay"
  end)
end

local function fixes_the_unbound_example()
  open("conv2d_relu.tir", vim.fn.readfile("examples/conv2d_relu.tir"))
  assert(syntax_at("T.grid") == "tirBuiltin" and syntax_at("T.Buffer") == "tirType", "TIR is coloured")
  expect("the unbound access is reported", unbound_access)
  local diagnostic = unbound_access()
  assert(
    diagnostic.source == "irc" and vim.fn.getline(diagnostic.lnum + 1):find("T_relu[", 1, true),
    "it is on the write"
  )

  vim.api.nvim_win_set_cursor(0, { diagnostic.lnum + 1, diagnostic.col })
  vim.lsp.buf.code_action({
    apply = true,
    filter = function(action)
      return action.title == "Bind the loops to threads"
    end,
  })
  expect("the fix edits the buffer, and the diagnostic goes", function()
    return vim.bo.modified and #vim.diagnostic.get(0) == 0
  end)
  vim.cmd.undo({ mods = { silent = true } })
  expect("undoing the fix brings it back", unbound_access)
  vim.bo.modified = false
end

local function shows_passes()
  open("vector_add.tir", vim.fn.readfile("examples/vector_add.tir"))
  assert(
    vim.deep_equal(vim.fn.getcompletion("IrcPasses ConvertSSA,Split", "cmdline"), { "ConvertSSA,SplitHostDevice" }),
    "names complete"
  )
  vim.cmd.IrcPasses()
  expect(":IrcPasses shows the kernel", function()
    return view_has("def vector_add_kernel(")
  end)
  local view = vim.fn.winbufnr(2)
  assert(
    not vim.bo[view].modifiable and #vim.lsp.get_clients({ bufnr = view }) == 0,
    "the view is read-only and unchecked"
  )

  vim.fn.setline("$", "        C[i] = A[i] *")
  expect("a half-typed line leaves the last result up", function()
    return view_has("# Out of date: ") and view_has("def vector_add_kernel(")
  end)
  vim.fn.setline("$", "        C[i] = A[i] * 12345.0")
  expect("the view follows unsaved text", function()
    return view_has("12345") and not view_has("Out of date")
  end)
  vim.bo.modified = false
end

--- The lines of a buffer that are lit as linked.
---@param buffer integer
---@return string
local function lit(buffer)
  local marks = vim.api.nvim_buf_get_extmarks(buffer, vim.api.nvim_create_namespace("irc.links"), 0, -1, {})
  local lines = vim.tbl_map(function(mark)
    return vim.api.nvim_buf_get_lines(buffer, mark[2], mark[2] + 1, true)[1]
  end, marks)
  return table.concat(lines, "\n")
end

---@param text string
local function move_to(text)
  assert(vim.fn.search("\\V" .. text, "w") > 0, text)
  -- A script gives Neovim no pause in which to send this itself.
  vim.api.nvim_exec_autocmds("CursorMoved", { buffer = vim.api.nvim_get_current_buf() })
end

local function fixes_a_race_and_links_its_code()
  open("reverse_race.tir", vim.fn.readfile("examples/reverse_race.tir"))
  expect("the race is reported with its witness", function()
    local found = vim.diagnostic.get(0)[1]
    return found and found.code == "data-race" and found.message:find("threads 63 and 0 both touch `A[0]`", 1, true)
  end)
  local race = vim.diagnostic.get(0)[1]
  vim.api.nvim_win_set_cursor(0, { race.lnum + 1, race.col })
  vim.lsp.buf.code_action({ apply = true })
  expect("the fix adds a barrier, and the race goes", function()
    return text_of(0):find("T.tvm_storage_sync", 1, true) and #vim.diagnostic.get(0) == 0
  end)

  local source = vim.api.nvim_get_current_buf()
  vim.cmd.IrcCode("cuda")
  expect(":IrcCode shows the kernel", function()
    return view_has("__syncthreads();")
  end)
  local view = vim.fn.winbufnr(2)
  move_to("T.tvm_storage_sync")
  assert(vim.trim(lit(view)) == "__syncthreads();", lit(view))
  vim.cmd.wincmd("w")
  move_to("float mirrored")
  assert(lit(source):find("mirrored = A[", 1, true), lit(source))
  vim.cmd.wincmd("c")
  assert(lit(source) == "", "closing the view puts the light out")
  vim.bo.modified = false
end

local function runs_the_lens_on_relay()
  local lines = { '#[version = "0.0.5"]', "def @main() {", "  add(40, 2) /* a /* b */ note */", "}" }
  open("sum.rly", lines)
  assert(syntax_at("@main") == "relayGlobal" and syntax_at("note") == "relayBlockComment", "Relay is coloured")
  vim.cmd("silent %left | silent normal! gg=G")
  assert(text_of(0) == table.concat(lines, "\n"), text_of(0))

  local client = vim.lsp.get_clients({ bufnr = 0 })[1]
  local params = { textDocument = vim.lsp.util.make_text_document_params() }
  client:exec_cmd(assert(client:request_sync("textDocument/codeLens", params, 20000, 0)).result[1].command)
  expect("the code lens folds a constant", function()
    return view_has("// After FoldConstant") and view_has("42")
  end)
  vim.bo.modified = false
end

local function checks_python()
  local function kernel(name, index)
    return { "@T.prim_func", "def " .. name .. "(A: T.Buffer((N,))):", "    A[" .. index .. "] = 1.0" }
  end
  local lines = { "from tvm.script import tir as T", "N = 4" }
  open("kernels.py", vim.list_extend(vim.list_extend(lines, kernel("first", 4)), kernel("second", 3)))
  expect("the TVMScript in a Python file is checked", function()
    local found = vim.diagnostic.get(0)
    return #found == 1 and found[1].code == "out-of-bounds" and found[1].lnum == 4
  end)
  vim.cmd("$")
  vim.cmd.IrcPasses("Simplify")
  vim.fn.append(1, { "", "", "", "M = 7" })
  vim.fn.setline("$", "    A[3] = M")
  expect("the view follows the function that was at the cursor", function()
    return view_has("def second(") and view_has("T.float32(7")
  end)
  vim.bo.modified = false
end

local function follows_a_trace()
  vim.fn.writefile(vim.fn.readfile("examples/plain_matmul.tir"), folder .. "/plain.tir")
  local steps = { 'i, j, k = sch.get_loops("C")', "sch.parallel(i)", "sch.vectorize(j)", "sch.parallel(k)" }
  open("steps.py", { "# irc: schedule plain.tir", unpack(steps) })
  expect("the illegal step is reported", function()
    return vim.tbl_get(vim.diagnostic.get(0), 1, "lnum") == 4
  end)
  vim.fn.cursor(3, 1)
  vim.cmd.IrcPasses()
  expect("the view stops at the cursor", function()
    return view_has("T.parallel") and not view_has("T.vectorized")
  end)
  vim.fn.cursor(4, 1)
  vim.cmd.doautocmd("CursorMoved")
  expect("the view follows the cursor", function()
    return view_has("After line 4") and view_has("T.vectorized")
  end)
end

local function sends_settings()
  vim.lsp.config("irc", { settings = { irc = { target = "cuda" } } })
  -- Another root gets another server, which starts with the new settings.
  vim.fn.mkdir(folder .. "/gpu/.git", "p")
  open("gpu/fill.tir", { "@T.prim_func", "def fill(A: T.Buffer((4,))):", "    A[0] = 1.0" })
  expect("the target setting reaches the server", unbound_access)
end

local ok, message = xpcall(function()
  fixes_the_unbound_example()
  shows_passes()
  fixes_a_race_and_links_its_code()
  runs_the_lens_on_relay()
  shows_relax_as_relay()
  checks_python()
  follows_a_trace()
  sends_settings()
  assert(vim.v.errmsg == "", vim.v.errmsg)
end, debug.traceback)
if not ok then
  io.write("FAILED: ", message, "\n")
end
vim.cmd(ok and "qall!" or "cquit!")
