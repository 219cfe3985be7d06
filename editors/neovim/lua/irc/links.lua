-- Lights the lines of a source and of its view that belong with the line at the cursor.
local M = {}

local namespace = vim.api.nvim_create_namespace("irc.links")

---@param buffer integer
---@param lines integer[] Counted from 0.
local function light(buffer, lines)
  vim.api.nvim_buf_clear_namespace(buffer, namespace, 0, -1)
  lines = vim.tbl_filter(function(line)
    return line < vim.api.nvim_buf_line_count(buffer)
  end, lines)
  for _, line in ipairs(lines) do
    vim.api.nvim_buf_set_extmark(buffer, namespace, line, 0, { line_hl_group = "IrcLinked" })
  end
  local window = vim.fn.bufwinid(buffer)
  if lines[1] and window ~= -1 and window ~= vim.api.nvim_get_current_win() then
    vim.api.nvim_win_set_cursor(window, { lines[1] + 1, 0 })
  end
end

---@param source integer
---@param view irc.View
function M.follow(source, view)
  local current, line = vim.api.nvim_get_current_buf(), vim.fn.line(".") - 1
  local origin = current == source and line or current == view.buffer and view.links[line] or nil
  local lines = vim.tbl_filter(function(own)
    return view.links[own] == origin
  end, vim.tbl_keys(view.links))
  table.sort(lines)
  light(view.buffer, lines)
  if vim.api.nvim_buf_is_loaded(source) then
    light(source, lines[1] and { origin } or {})
  end
end

--- Follows the cursor until the view is closed.
---@param source integer
---@param view irc.View
function M.attach(source, view)
  local group = vim.api.nvim_create_augroup("irc.links." .. view.buffer, {})
  for _, buffer in ipairs({ source, view.buffer }) do
    vim.api.nvim_create_autocmd({ "CursorMoved", "CursorMovedI" }, {
      group = group,
      buffer = buffer,
      callback = function()
        M.follow(source, view)
      end,
    })
  end
  vim.api.nvim_create_autocmd("BufWipeout", {
    group = group,
    buffer = view.buffer,
    callback = function()
      vim.api.nvim_del_augroup_by_id(group)
      if vim.api.nvim_buf_is_loaded(source) then
        light(source, {})
      end
    end,
  })
end

return M
