-- A Wireshark dissector for RDS (Reliable Datagram Sockets), over TCP and over RoCE.
--
--   tshark -X lua_script:rds.lua -r capture.pcap -Y rds
--
-- Copy it to ~/.local/lib/wireshark/plugins to have it always loaded.

local HEADER_SIZE = 48
local MAX_PAYLOAD = 1024 * 1024 + 64 * 1024
local MAP_SIZE = 8192
local TCP_PORT = 16385
local CM_ADDRESS_SIZES = { [18634] = 4, [16385] = 16 } -- By the RDMA CM port
local FLAG_MAP, FLAG_ACK_REQUIRED, FLAG_RETRANSMITTED = 0x01, 0x02, 0x04
local FLAGS_HEARTBEAT, FLAG_CONTROL = 0x18, 0x80

local rds = Proto("rds", "Reliable Datagram Sockets")
local rds_cm = Proto("rds_cm", "Reliable Datagram Sockets, connection set-up")

-- Fields -----------------------------------------------------------------------------------------

local function declare(protocol, prefix, rows)
  local fields = {}
  for _, row in ipairs(rows) do
    local name, kind, label = row[1], row[2], row[3]
    fields[name] = ProtoField[kind](prefix .. name, label, row[4], row[5], row[6])
  end
  protocol.fields = fields
  return fields
end

local EXTENSION_NAMES = {
  "Version", "RDMA", "RDMA destination", "RDMA bytes", "Paths", "Generation", "Capabilities",
  "Source port index", "Payload checksum", [0x80] = "librds greeting", [0x81] = "librds origin",
  [0x82] = "librds written range",
}

-- The control frames between librds peers, by type.
local CONTROL_NAMES = {
  "own address", "peer address", "congested", "clear", "closing idle", "address taken",
  "watch bound port", "watch closed port", "unwatch port", "path wanted", "path ready",
  "path refused", [16] = "silent write",
}
local CONTROL_HAS_ADDRESS = { [1] = true, [2] = true, [6] = true }
local CONTROL_HAS_PORT = { [3] = true, [4] = true, [7] = true, [8] = true, [9] = true }
local CONTROL_HAS_PATH = { [10] = true, [11] = true, [12] = true }
local CONTROL_HAS_WATCHER = { [7] = true, [8] = true, [9] = true }
local PORT_EVENT_SIZE = 9

local field = declare(rds, "rds.", {
  { "kind", "string", "Kind" },
  { "seq", "uint64", "Sequence number" },
  { "ack", "uint64", "Acknowledgement" },
  { "len", "uint32", "Message length" },
  { "sport", "uint16", "Source port" },
  { "dport", "uint16", "Destination port" },
  { "flags", "uint8", "Flags", base.HEX },
  { "flags.map", "bool", "Congestion map", 8, nil, FLAG_MAP },
  { "flags.ack_required", "bool", "Ack required", 8, nil, FLAG_ACK_REQUIRED },
  { "flags.retransmitted", "bool", "Retransmitted", 8, nil, FLAG_RETRANSMITTED },
  { "flags.heartbeat_ping", "bool", "Heartbeat ping (Oracle)", 8, nil, 0x08 },
  { "flags.heartbeat_pong", "bool", "Heartbeat pong (Oracle)", 8, nil, 0x10 },
  { "flags.control", "bool", "Control frame (librds)", 8, nil, FLAG_CONTROL },
  { "credit", "uint8", "Credit" },
  { "check", "uint32", "Frame check (librds)", base.HEX },
  { "control.type", "uint16", "Control type", base.DEC, CONTROL_NAMES },
  { "control.port", "uint16", "Port" },
  { "control.path", "uint16", "Path" },
  { "control.address", "ipv6", "Address" },
  { "watcher", "uint16", "Port that watches" },
  { "event.port", "uint16", "Watched port" },
  { "event.dropped", "uint32", "Messages dropped" },
  { "event.bound", "uint8", "Bound" },
  { "checksum", "uint16", "Checksum", base.HEX },
  { "ext", "uint8", "Extension", base.DEC, EXTENSION_NAMES },
  { "ext.version", "uint32", "Version", base.HEX },
  { "ext.rdma_key", "uint32", "Key of the preceding transfer", base.HEX },
  { "ext.dest_key", "uint32", "Key", base.HEX },
  { "ext.dest_offset", "uint32", "Offset" },
  { "ext.rdma_bytes", "uint32", "Bytes" },
  { "ext.written_address", "uint32", "Low half of the address written to", base.HEX },
  { "ext.written_size", "uint32", "Bytes written" },
  { "ext.rdma_direction", "uint8", "Direction", base.DEC, { "Write", "Read" } },
  { "ext.paths", "uint16", "Paths" },
  { "ext.generation", "uint32", "Generation", base.HEX },
  { "ext.capabilities", "uint32", "Capabilities", base.HEX },
  { "ext.sport_index", "uint8", "Source port index" },
  { "ext.checksum", "uint32", "Payload checksum", base.HEX },
  { "ext.checksum_enabled", "uint8", "Enabled" },
  { "greeting.features", "uint32", "Features", base.HEX },
  { "greeting.tcp_acks", "bool", "RDS acks on TCP", 32, nil, 0x1 },
  { "greeting.heartbeats", "bool", "Heartbeats", 32, nil, 0x2 },
  { "greeting.packing", "bool", "Packed RDMA frames", 32, nil, 0x4 },
  { "greeting.control_frames", "bool", "Control frames", 32, nil, 0x8 },
  { "greeting.paths", "bool", "Further paths", 32, nil, 0x10 },
  { "greeting.path", "uint32", "Path", base.DEC, nil, 0xe0000000 },
  { "greeting.incarnation", "uint64", "Incarnation", base.HEX },
  { "greeting.origin", "uint16", "Digest of the sender's own address", base.HEX },
  { "offset", "uint32", "Offset in the message" },
  { "payload", "bytes", "Payload" },
  { "congested_port", "uint16", "Congested port" },
  { "packed", "bool", "Follows another frame in its SEND" },
  { "rdma_data", "bytes", "Data of an RDMA read or write" },
  { "unknown", "bytes", "Part of a frame whose start is not in the capture" },
})

local cm_field = declare(rds_cm, "rds_cm.", {
  { "kind", "string", "Kind" },
  { "src", "ipv4", "Source address" },
  { "dst", "ipv4", "Destination address" },
  { "src6", "ipv6", "Source address" },
  { "dst6", "ipv6", "Destination address" },
  { "version", "string", "Protocol version" },
  { "minors", "uint16", "Supported minor versions", base.HEX },
  { "tos", "uint8", "Type of service" },
  { "fragment_size", "uint16", "Fragment size (Oracle)" },
  { "ack", "uint64", "Acknowledgement" },
  { "credit", "uint32", "Credit" },
  { "reject_value", "int32", "Reject value" },
})

local bad_header = ProtoExpert.new("rds.bad_header",
  "Not a valid header: it is damaged, or the capture misses packets",
  expert.group.CHECKSUM, expert.severity.WARN)
rds.experts = { bad_header }

-- Each extension's size, then its fields as (name, offset, size).
local EXTENSIONS = {
  { 4, { "ext.version", 0, 4 } },
  { 4, { "ext.rdma_key", 0, 4 } },
  { 8, { "ext.dest_key", 0, 4 }, { "ext.dest_offset", 4, 4 } },
  { 8, { "ext.rdma_bytes", 0, 4 }, { "ext.rdma_direction", 4, 1 } },
  { 2, { "ext.paths", 0, 2 } },
  { 4, { "ext.generation", 0, 4 } },
  { 4, { "ext.capabilities", 0, 4 } },
  { 1, { "ext.sport_index", 0, 1 } },
  { 8, { "ext.checksum", 0, 4 }, { "ext.checksum_enabled", 4, 1 } },
  [0x80] = { 12, { "greeting.features", 0, 4 }, { "greeting.tcp_acks", 0, 4 },
    { "greeting.heartbeats", 0, 4 }, { "greeting.packing", 0, 4 },
    { "greeting.control_frames", 0, 4 }, { "greeting.paths", 0, 4 }, { "greeting.path", 0, 4 },
    { "greeting.incarnation", 4, 8 } },
  [0x81] = { 2, { "greeting.origin", 0, 2 } },
  [0x82] = { 8, { "ext.written_address", 0, 4 }, { "ext.written_size", 4, 4 } },
}

-- Frames, on either transport --------------------------------------------------------------------

local function is_plausible(header)
  return header(16, 4):uint() <= MAX_PAYLOAD
end

local function has_checksum(header)
  local sum = 0
  for at = 0, HEADER_SIZE - 2, 2 do sum = sum + header(at, 2):uint() end
  return header(30, 2):uint() ~= 0 and sum % 0xffff == 0
end

local function read_header(header)
  local frame = {
    seq = tostring(header(0, 8):uint64()), ack = tostring(header(8, 8):uint64()),
    len = header(16, 4):uint(), sport = header(20, 2):uint(), dport = header(22, 2):uint(),
    flags = header(24, 1):uint(), kind = "data",
  }
  if frame.flags == FLAG_MAP then frame.kind = "map"
  elseif frame.flags == FLAG_CONTROL then frame.kind = "control"
  elseif frame.sport == 0 and frame.dport == 0 then
    frame.kind = bit.band(frame.flags, FLAGS_HEARTBEAT) ~= 0 and "heartbeat" or "ack"
  elseif frame.sport == 1 and frame.dport == 1 and frame.len >= PORT_EVENT_SIZE then
    frame.kind = "port-event"
  elseif frame.dport == 0 then frame.kind = frame.sport == 1 and "probe" or "ping"
  elseif frame.sport == 0 then frame.kind = frame.dport == 1 and "probe-reply" or "pong"
  end
  return frame
end

local function describe(frame)
  local text = frame.kind
  if frame.kind == "control" then
    text = "control: " .. (CONTROL_NAMES[frame.sport] or "type " .. frame.sport)
    if CONTROL_HAS_PORT[frame.sport] or CONTROL_HAS_PATH[frame.sport] then
      text = text .. " " .. frame.dport
    end
  elseif frame.kind ~= "map" and frame.kind ~= "ack" then
    text = ("%s %d > %d seq=%s len=%d"):format(text, frame.sport, frame.dport, frame.seq, frame.len)
  end
  if frame.ack ~= "0" then text = text .. " ack=" .. frame.ack end
  if bit.band(frame.flags, FLAG_ACK_REQUIRED) ~= 0 then text = text .. " ack-required" end
  if bit.band(frame.flags, FLAG_RETRANSMITTED) ~= 0 then text = text .. " retransmitted" end
  return text
end

local function add_extensions(tree, area)
  local at = 0
  while at < area:len() and area(at, 1):uint() ~= 0 do
    local item = tree:add(field.ext, area(at, 1))
    local layout = EXTENSIONS[area(at, 1):uint()]
    at = at + 1
    -- There is no length byte, so nothing can be read past an unknown type.
    if not layout or at + layout[1] > area:len() then return end
    item:set_len(1 + layout[1])
    for index = 2, #layout do
      local part = layout[index]
      item:add(field[part[1]], area(at + part[2], part[3]))
    end
    at = at + layout[1]
  end
end

local function add_header(root, header, frame)
  local tree = root:add(rds, header):append_text(", " .. describe(frame))
  tree:add(field.kind, frame.kind):set_generated()
  tree:add(field.seq, header(0, 8))
  tree:add(field.ack, header(8, 8))
  tree:add(field.len, header(16, 4))
  if frame.kind == "control" then
    tree:add(field["control.type"], header(20, 2))
    if CONTROL_HAS_PORT[frame.sport] then tree:add(field["control.port"], header(22, 2)) end
    if CONTROL_HAS_PATH[frame.sport] then tree:add(field["control.path"], header(22, 2)) end
  else
    tree:add(field.sport, header(20, 2))
    tree:add(field.dport, header(22, 2))
  end
  local flags = tree:add(field.flags, header(24, 1))
  for _, name in ipairs({ "map", "ack_required", "retransmitted", "heartbeat_ping",
    "heartbeat_pong", "control" }) do
    flags:add(field["flags." .. name], header(24, 1))
  end
  tree:add(field.credit, header(25, 1))
  if header(26, 4):uint() ~= 0 then tree:add(field.check, header(26, 4)) end
  tree:add(field.checksum, header(30, 2))
  if frame.kind ~= "control" then
    add_extensions(tree, header(32, 16))
  elseif CONTROL_HAS_ADDRESS[frame.sport] then
    tree:add(field["control.address"], header(32, 16))
  elseif CONTROL_HAS_WATCHER[frame.sport] then
    tree:add(field.watcher, header(32, 2))
  end
  return tree
end

-- `piece` starts at `offset` in the frame's payload.
local function add_payload(tree, piece, frame, offset)
  if piece:len() < frame.len then tree:add(field.offset, offset):set_generated() end
  tree:add(field.payload, piece)
  if frame.kind == "port-event" and offset == 0 and piece:len() >= PORT_EVENT_SIZE then
    tree:add(field.watcher, piece(0, 2))
    tree:add(field["event.port"], piece(2, 2))
    tree:add(field["event.dropped"], piece(4, 4))
    tree:add(field["event.bound"], piece(8, 1))
  end
  if frame.kind ~= "map" or frame.len ~= MAP_SIZE then return end
  for place, byte in piece:raw():gmatch("()([\1-\255])") do
    for number = 0, 7 do
      if bit.band(byte:byte(), bit.lshift(1, number)) ~= 0 then
        tree:add(field.congested_port, piece(place - 1, 1), (offset + place - 1) * 8 + number)
      end
    end
  end
end

local function set_columns(pinfo, notes)
  local more = #notes > 1 and (" (and %d more)"):format(#notes - 1) or ""
  pinfo.cols.protocol = "RDS"
  pinfo.cols.info = notes[1] .. more .. " "
  -- TCP calls again for the rest of a segment that completed a frame, so keep this text.
  pinfo.cols.info:fence()
end

-- TCP: header, payload, header, ... ---------------------------------------------------------------

function rds.dissector(tvb, pinfo, root)
  local at, notes = 0, {}
  local can_wait = pinfo.can_desegment > 0 and tvb:len() == tvb:reported_len()
  while at < tvb:len() do
    local left = tvb:len() - at
    local header = left >= HEADER_SIZE and tvb(at, HEADER_SIZE)
    -- No frame on TCP has a credit.
    local frame = header and is_plausible(header) and header(25, 1):uint() == 0
        and read_header(header)
    if can_wait and (not header or frame and left < HEADER_SIZE + frame.len) then
      pinfo.desegment_offset = at
      pinfo.desegment_len = frame and HEADER_SIZE + frame.len - left or DESEGMENT_ONE_MORE_SEGMENT
      break
    end
    if not frame then
      root:add(rds, tvb(at)):add(field.unknown, tvb(at))
      notes[#notes + 1] = "continuation"
      break
    end
    local tree = add_header(root, header, frame)
    local size = math.min(frame.len, left - HEADER_SIZE)
    if size > 0 then add_payload(tree, tvb(at + HEADER_SIZE, size), frame, 0) end
    notes[#notes + 1] = describe(frame)
    at = at + HEADER_SIZE + size
  end
  if #notes > 0 then set_columns(pinfo, notes) end
  return tvb:len()
end

DissectorTable.get("tcp.port"):add(TCP_PORT, rds)

-- RoCE: frames in SENDs, and SENDs in packets -----------------------------------------------------
--
-- A kernel repeats the header in each SEND of a long message. Two librds peers instead cut the
-- stream of frames into SENDs. The checksum tells the two apart, so a capture may start anywhere.

local function extractor(name)
  local extract = Field.new(name)
  return function() return (extract()) end
end

local ip_source, ip_destination = extractor("ip.src"), extractor("ip.dst")
local ipv6_source, ipv6_destination = extractor("ipv6.src"), extractor("ipv6.dst")
local opcode, pad_count = extractor("infiniband.bth.opcode"), extractor("infiniband.bth.padcnt")
local destination_qp, psn = extractor("infiniband.bth.destqp"), extractor("infiniband.bth.psn")

local SEND_FIRST, SEND_ONLY = 0, 4
local PSN_RANGE = 0x1000000

-- A position in a stream: the `frame` of which `due` payload bytes are still to come; or the
-- `carry` of a header that a packet ended in; or `lost`.
local flows -- By receiving queue pair: { position, last_psn, position_before = { [psn] } }
local positions -- By packet number, for when Wireshark comes back to a packet
local requests -- By sender and communication id: the size of its addresses
local cm_address_sizes -- By packet number
local senders -- The addresses that have sent a frame

function rds.init() flows, positions, requests, cm_address_sizes, senders = {}, {}, {}, {}, {} end

local function sender_key(pinfo, number)
  return ("%s/%s"):format(tostring(ip_source() or ipv6_source() or pinfo.src), tostring(number))
end

local function receiver_key(pinfo, number)
  local address = ip_destination() or ipv6_destination() or pinfo.dst
  return ("%s/%s"):format(tostring(address), tostring(number))
end

local function new_flow(position) return { position = position, position_before = {} } end

local function starts_with_header(tvb, size)
  return size >= HEADER_SIZE and is_plausible(tvb(0, HEADER_SIZE))
      and has_checksum(tvb(0, HEADER_SIZE))
end

-- RDMA resends everything from a lost packet on, so the stream's position goes back too.
local function position_for(flow, number)
  local step = flow.last_psn and (number - flow.last_psn) % PSN_RANGE or 1
  if step == 0 or step > PSN_RANGE / 2 then
    flow.position = { lost = true }
    for ahead = 0, 256 do
      local earlier = flow.position_before[(number + ahead) % PSN_RANGE]
      if earlier then flow.position = earlier break end
    end
  end
  flow.last_psn, flow.position_before[number] = number, flow.position
  return flow.position
end

local function is_same_message(a, b)
  return a.seq == b.seq and a.len == b.len and a.sport == b.sport and a.dport == b.dport
end

-- Dissects one packet of a SEND, and returns the position after it.
local function walk_send(tvb, size, starts_send, position, root, notes)
  local frame, due, carry, lost = position.frame, position.due or 0, position.carry, position.lost
  local at, tree = 0, nil

  if starts_send and starts_with_header(tvb, size) then
    local first = read_header(tvb(0, HEADER_SIZE))
    local is_fragment = due > 0 and is_same_message(first, frame)
    -- A kernel can send an ack between two fragments.
    if is_fragment or due > 0 and first.kind == "ack" and size == HEADER_SIZE then
      tree, at = add_header(root, tvb(0, HEADER_SIZE), first), HEADER_SIZE
      notes[1] = describe(first) .. (is_fragment and " fragment" or "")
    elseif tvb(26, 4):uint() == 0 then
      -- librds fills in the frame check, and never leaves a frame unfinished. So if the check is
      -- not 0 and more payload is due, this only looks like a header.
      due = 0
    end
    carry, lost = nil, nil
  end

  while at < size do
    if lost then
      root:add(rds, tvb(at, size - at)):add(field.unknown, tvb(at, size - at))
      notes[#notes + 1] = "continuation"
      break
    elseif due > 0 then
      local piece = tvb(at, math.min(due, size - at))
      if not tree then
        notes[#notes + 1] = describe(frame) .. " continued"
        tree = root:add(rds, piece):append_text(", " .. notes[#notes])
      end
      add_payload(tree, piece, frame, frame.len - due)
      at, due = at + piece:len(), due - piece:len()
    else
      local part = tvb(at, math.min(HEADER_SIZE - #(carry or ""), size - at))
      local bytes, follows = (carry or "") .. part:raw(), at > 0 or not starts_send
      at, carry = at + part:len(), nil
      if #bytes < HEADER_SIZE then
        carry, notes[#notes + 1] = bytes, "start of a header"
        root:add(rds, part):append_text(", " .. notes[#notes])
        break
      end
      local header = part:len() == HEADER_SIZE and part or ByteArray.new(bytes, true):tvb("RDS")()
      if is_plausible(header) and (header(30, 2):uint() == 0 or has_checksum(header)) then
        frame = read_header(header)
        tree, due, notes[#notes + 1] = add_header(root, header, frame), frame.len, describe(frame)
        if follows then tree:add(field.packed, true):set_generated() end
      else
        root:add(rds, part):add_proto_expert_info(bad_header)
        lost, notes[#notes + 1] = true, "bad header"
      end
    end
  end
  return { frame = frame, due = due, carry = carry, lost = lost }
end

-- Claims every payload of an RDS queue pair, so that other heuristics do not guess at them.
local function dissect_payload(tvb, pinfo, root)
  if not opcode() then
    -- The first of tshark's two passes has no fields, so the work is left to the second.
    local sender = tostring(pinfo.src)
    senders[sender] = senders[sender] or starts_with_header(tvb, tvb:len())
    return senders[sender]
  end
  local size = math.min(tvb:len(), tvb:reported_len() - pad_count().value)
  if size <= 0 then return false end
  local is_send = opcode().value <= SEND_ONLY
  local starts_send = opcode().value == SEND_FIRST or opcode().value == SEND_ONLY

  local flow
  if positions[pinfo.number] == nil then
    local key = receiver_key(pinfo, destination_qp().value)
    if not flows[key] and starts_send and starts_with_header(tvb, size) then
      flows[key] = new_flow({})
    end
    flow = flows[key]
    positions[pinfo.number] = flow ~= nil and (is_send and position_for(flow, psn().value) or {})
  end
  local position, notes = positions[pinfo.number], {}
  if not position then return false end

  if is_send then
    position = walk_send(tvb, size, starts_send, position, root, notes)
    if flow then flow.position = tvb:len() < tvb:reported_len() and { lost = true } or position end
  else
    root:add(rds, tvb(0, size)):add(field.rdma_data, tvb(0, size))
    notes[1] = ("RDMA data, %d bytes"):format(size)
  end
  set_columns(pinfo, notes)
  return true
end

rds:register_heuristic("infiniband.payload", dissect_payload)

-- The private data of the connection manager's request, reply and reject -------------------------

local function cm_extractors(message, names)
  local extractors = {}
  for role, name in pairs(names) do
    extractors[role] = extractor("infiniband.cm." .. message .. name)
  end
  return extractors
end

local request = cm_extractors("req",
  { id = "", port = ".serviceid.dport", qp = ".localqpn", data = ".ip_cm.private" })
local reply = cm_extractors("rep", { id = ".remotecommid", qp = ".localqpn", data = ".private" })
local reject = cm_extractors("rej",
  { id = ".remotecommid", own_id = ".localcommid", reason = ".reason", data = ".private" })

local function add_connect_data(tree, data, address_size)
  local suffix, common = address_size == 4 and "" or "6", data(2 * address_size, 20)
  local version = ("%d.%d"):format(common(0, 1):uint(), common(1, 1):uint())
  tree:add(cm_field["src" .. suffix], data(0, address_size))
  tree:add(cm_field["dst" .. suffix], data(address_size, address_size))
  tree:add(cm_field.version, common(0, 2), version)
  tree:add(cm_field.minors, common(2, 2))
  tree:add(cm_field.tos, common(4, 1))
  tree:add(cm_field.fragment_size, common(6, 2))
  tree:add(cm_field.ack, common(8, 8))
  tree:add(cm_field.credit, common(16, 4))
  return ("version %s, TOS %d"):format(version, common(4, 1):uint())
end

local REJECT_REASONS = {
  [4] = "the sender gave up its request", [8] = "nothing listens", [10] = "a stale connection",
}
local CONSUMER_REJECT = 28

local function add_reject_data(tree, data)
  local reason = reject.reason().value
  if reason ~= CONSUMER_REJECT then return REJECT_REASONS[reason] or "reason " .. reason end
  -- The reject value is in the sender's byte order.
  local value = data(0, 4):int() == 1 and 1 or data(0, 4):le_int()
  local meaning = value == 1 and "another version, a lost race or a stale connection"
      or value == 0 and "no reason given" or value < 0 and "refused, or out of resources"
      or "unknown"
  tree:add(cm_field.reject_value, data(0, 4), value):append_text(" (" .. meaning .. ")")
  return meaning
end

-- Only the request names the port, so the others are recognised by the request's id.
local function address_size_of(message, pinfo)
  local size
  if message == request then
    size = CM_ADDRESS_SIZES[request.port().value]
    requests[sender_key(pinfo, request.id().value)] = size
  else
    size = requests[receiver_key(pinfo, message.id().value)]
        or message == reject and requests[sender_key(pinfo, reject.own_id().value)]
  end
  if size and message.qp then flows[sender_key(pinfo, message.qp().value)] = new_flow({}) end
  return size
end

function rds_cm.dissector(_, pinfo, root)
  local message = request.data() and request or reply.data() and reply or reject.data() and reject
  if not message then return end
  if cm_address_sizes[pinfo.number] == nil then
    cm_address_sizes[pinfo.number] = address_size_of(message, pinfo) or false
  end
  local address_size = cm_address_sizes[pinfo.number]
  if not address_size then return end

  local data = message.data().range
  local kind = message == request and "request" or message == reply and "reply" or "reject"
  local tree = root:add(rds_cm, data)
  tree:add(cm_field.kind, kind):set_generated()
  local note = message == reject and add_reject_data(tree, data)
      or add_connect_data(tree, data, address_size)
  pinfo.cols.protocol = "RDS"
  pinfo.cols.info = ("connect %s: %s"):format(kind, note)
end

register_postdissector(rds_cm)
