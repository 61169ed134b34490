-- LuaJIT compiles the loop in `leaf` to a trace.
local function leaf(total)
  for count = 1, 20000 do total = (total * 31 + count) % 65521 end
  return total
end

local total = 1
while os.clock() < 1 do total = leaf(total) + math.sin(total) end
