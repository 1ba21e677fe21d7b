-- Redis runs Lua 5.1 and provides these names. jobqueue/engine/scripts.py provides `require`.
std = "lua51"
read_globals = {"redis", "cjson"}
max_line_length = 100
