-- A read-only window that shows a source after some passes or as generated code, and follows its edits.
local links = require("irc.links")

local M = {}

-- By extension, the file type of a view and what starts a comment in it.
local KINDS = {
  tir = { "tvm-tir", "#" },
  relay = { "tvm-relay", "//" },
  cu = { "cuda", "//" },
  cl = { "opencl", "//" },
  s = { "asm", "#" },
  ll = { "llvm", ";" },
  ptx = { "ptx", "//" },
}

-- How long typing must pause before the passes run again.
local PAUSE_MS = 200

---@class irc.Place Which program of a Python file is meant, and the code to generate, if any.
---@field emit string?
---@field entry string?
---@field line integer?

---@class irc.View
---@field buffer integer
---@field passes string
---@field entry string?
---@field emit string?
---@field line integer? For a trace, the cursor's line, up to which its steps are taken.
---@field comment string
---@field links table<integer, integer> From a line of the view to a line of the source, both counted from 0.
---@field turn integer Counts edits and requests, so that a late answer can be dropped.

---@type table<integer, irc.View> By source buffer.
local views = {}

---@param source integer
---@return vim.lsp.Client?
local function client_of(source)
  return vim.lsp.get_clients({ bufnr = source, name = "irc" })[1]
end

---@param name string
---@param source integer
---@param passes string?
---@param place irc.Place?
---@return lsp.ExecuteCommandParams
local function command(name, source, passes, place)
  local argument = vim.tbl_extend("keep", { uri = vim.uri_from_bufnr(source), passes = passes }, place or {})
  return { command = name, arguments = { argument } }
end

--- The passes that the code lens would run. Only the server knows their defaults.
---@param client vim.lsp.Client
---@param source integer
---@return string?
local function usual_passes(client, source)
  local params = { textDocument = { uri = vim.uri_from_bufnr(source) } }
  local reply = client:request_sync("textDocument/codeLens", params, 5000, source)
  return vim.tbl_get(reply or {}, "result", 1, "command", "arguments", 1, "passes")
end

--- After an error the last good text stays, as it should while a line is half typed.
---@param source integer
---@param view irc.View
---@param err lsp.ResponseError?
---@param result { text: string, links: integer[][] }
local function draw(source, view, err, result)
  local status = err and "Out of date: " .. err.message
    or view.emit and "Generated " .. view.emit
    or view.line and vim.trim("After line " .. view.line + 1 .. " " .. view.passes)
    or "After " .. view.passes
  local lines = err and vim.api.nvim_buf_get_lines(view.buffer, 1, -1, false)
    or vim.split(result.text:gsub("\n$", ""), "\n", {})
  table.insert(lines, 1, view.comment .. " " .. status:gsub("%s*\n%s*", " "))
  vim.bo[view.buffer].modifiable = true
  vim.api.nvim_buf_set_lines(view.buffer, 0, -1, false, lines)
  vim.bo[view.buffer].modifiable = false
  view.links = {}
  for _, link in ipairs(err and {} or result.links) do
    view.links[link[1] + 1] = link[2]
  end
  links.follow(source, view)
end

---@param source integer
---@param view irc.View
local function refresh(source, view)
  view.turn = view.turn + 1
  local turn = view.turn
  local function is_current()
    return view.turn == turn and vim.api.nvim_buf_is_valid(view.buffer)
  end
  vim.defer_fn(function()
    local client = is_current() and client_of(source)
    if not client then
      return
    end
    local place = { entry = view.entry, emit = view.emit, line = view.line }
    local params = command("irc.runPasses", source, view.passes, place)
    client:request("workspace/executeCommand", params, function(err, result)
      if is_current() then
        draw(source, view, err, result)
      end
    end, source)
  end, PAUSE_MS)
end

---@param source integer
---@return irc.View
local function create(source)
  local view = { buffer = vim.api.nvim_create_buf(false, true), passes = "", comment = "", links = {}, turn = 0 }
  vim.api.nvim_buf_set_name(view.buffer, "irc-passes://" .. vim.api.nvim_buf_get_name(source))
  vim.bo[view.buffer].bufhidden = "wipe"
  vim.bo[view.buffer].undolevels = -1
  links.attach(source, view)
  ---@return boolean detach
  local function changed()
    refresh(source, view)
    return not vim.api.nvim_buf_is_valid(view.buffer)
  end
  vim.api.nvim_buf_attach(source, false, { on_lines = changed, on_reload = changed })
  vim.api.nvim_create_autocmd({ "CursorMoved", "CursorMovedI", "BufEnter" }, {
    buffer = source,
    callback = function(event)
      if view.line and (view.line ~= vim.fn.line(".") - 1 or event.event == "BufEnter") then
        view.line = vim.fn.line(".") - 1
        refresh(source, view)
      end
      return not vim.api.nvim_buf_is_valid(view.buffer)
    end,
  })
  vim.api.nvim_create_autocmd("BufWipeout", {
    buffer = view.buffer,
    callback = function()
      views[source] = nil
    end,
  })
  return view
end

--- Shows the buffer `source` after `passes`, or after the code lens's passes if that is empty.
---@param source integer
---@param passes string
---@param place irc.Place?
function M.show(source, passes, place)
  local client = client_of(source)
  if not client then
    vim.notify("irc-lsp is not attached to this buffer", vim.log.levels.ERROR)
    return
  end
  local chosen = (passes ~= "" or place and place.emit) and passes or usual_passes(client, source)
  if not chosen then
    vim.notify("Name the passes, as in :IrcPasses SplitHostDevice", vim.log.levels.ERROR)
    return
  end
  client:request("workspace/executeCommand", command("irc.runPasses", source, chosen, place), function(err, result)
    if err then
      vim.notify(err.message, vim.log.levels.ERROR)
    elseif vim.api.nvim_buf_is_loaded(source) then
      local view = views[source] or create(source)
      views[source] = view
      view.passes, view.entry, view.emit = chosen, result.entry, place and place.emit
      view.line = result.followsCursor and (place and place.line or vim.api.nvim_buf_line_count(source) - 1) or nil
      vim.bo[view.buffer].filetype, view.comment = unpack(KINDS[result.language])
      draw(source, view, nil, result)
      -- The source may have changed while the passes ran.
      refresh(source, view)
      if vim.fn.bufwinid(view.buffer) == -1 then
        vim.api.nvim_open_win(view.buffer, false, { split = "right" })
      end
    end
  end, source)
end

--- Completes the last name in a list of passes.
---@param lead string
---@return string[]
function M.complete(lead)
  local source = vim.api.nvim_get_current_buf()
  local client = client_of(source)
  local reply = client
    and client:request_sync("workspace/executeCommand", command("irc.listPasses", source), 1000, source)
  local before, start = lead:match("^(.-)([^,]*)$")
  local matches = {}
  for _, pass in ipairs(reply and reply.result or {}) do
    if vim.startswith(pass.name:lower(), start:lower()) then
      table.insert(matches, before .. pass.name)
    end
  end
  return matches
end

return M
