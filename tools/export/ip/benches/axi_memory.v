// The memory on m_axi. It serves one read and one write burst at a time, and pauses now and then.
localparam [63:0] ORIGIN = {ORIGIN_HIGH, ORIGIN_LOW};  // The address of its first byte.
reg [7:0] memory[0:MEMORY_BYTES-1];
// x where nothing may be written, and z for the results between layers.
reg [7:0] expected[0:MEMORY_BYTES-1];
reg [8*BUS_BYTES-1:0] read_data = 0;
reg [ID_BITS-1:0] read_id = 0, burst_id = 0, write_id = 0;
reg read_valid = 0, read_last = 0, is_writing = 0, write_done = 0, is_paused = 0;
integer read_address = 0, read_beats = 0, write_address = 0, write_beats = 0, pause_seed = 1;

assign m_axi_arready = read_beats == 0;
assign {m_axi_rvalid, m_axi_rid, m_axi_rlast} = {read_valid, read_id, read_last};
assign m_axi_rdata = read_data;
assign m_axi_awready = !is_writing && !write_done;
assign m_axi_wready = is_writing && !is_paused;
assign {m_axi_bvalid, m_axi_bid} = {write_done, write_id};

initial begin : preparation
  integer known;
  for (integer i = 0; i < MEMORY_BYTES; i++) memory[i] = 8'ha5;
  $readmemh("test/memory.hex", memory);
  $readmemh("test/expected.hex", expected);
  known = 0;
  for (integer i = 0; i < MEMORY_BYTES; i++) if (^expected[i] !== 1'bx) known++;
  if (known != EXPECTED_BYTES)
    $fatal(1, "FAIL: expected.hex has %0d bytes, not %0d", known, EXPECTED_BYTES);
end

task check_burst(input [63:0] address, input [2:0] size, input [1:0] kind);
  if (1 << size !== BUS_BYTES || kind !== 1)
    $fatal(1, "FAIL: a burst in clock %0d is not INCR of whole beats", cycles);
  else if ((address - ORIGIN < MEMORY_BYTES) !== 1)
    $fatal(1, "FAIL: a burst at %0h lies outside the memory", address);
endtask

always @(posedge clk) if (!rst) begin
  if (^{m_axi_arvalid, m_axi_rready, m_axi_awvalid, m_axi_wvalid, m_axi_bready} === 1'bx)
    $fatal(1, "FAIL: a handshake of m_axi is unknown in clock %0d", cycles);
  is_paused <= $random(pause_seed) % 16 == 0;

  if (m_axi_arvalid && m_axi_arready) begin
    check_burst(m_axi_araddr, m_axi_arsize, m_axi_arburst);
    read_address <= m_axi_araddr - ORIGIN;
    read_beats <= m_axi_arlen + 1;
    burst_id <= m_axi_arid;
  end
  if (!read_valid || m_axi_rready) begin
    read_valid <= 0;
    if (read_beats != 0 && !is_paused) begin
      for (integer i = 0; i < BUS_BYTES; i++) read_data[8*i+:8] <= memory[read_address+i];
      {read_valid, read_id, read_last} <= {1'b1, burst_id, read_beats == 1};
      read_address <= read_address + BUS_BYTES;
      read_beats <= read_beats - 1;
    end
  end

  if (m_axi_awvalid && m_axi_awready) begin
    {is_writing, write_id} <= {1'b1, m_axi_awid};
    check_burst(m_axi_awaddr, m_axi_awsize, m_axi_awburst);
    write_address <= m_axi_awaddr - ORIGIN;
    write_beats <= m_axi_awlen + 1;
  end
  if (m_axi_wvalid && m_axi_wready) begin
    if (m_axi_wlast !== (write_beats == 1))
      $fatal(1, "FAIL: wlast does not match awlen in clock %0d", cycles);
    for (integer i = 0; i < BUS_BYTES; i++)
      if (m_axi_wstrb[i] !== 0) begin
        if (expected[write_address+i] === 8'hxx)
          $fatal(1, "FAIL: a stray write to %0h", write_address + i);
        memory[write_address+i] <= m_axi_wdata[8*i+:8];
      end
    write_address <= write_address + BUS_BYTES;
    write_beats <= write_beats - 1;
    if (m_axi_wlast) {is_writing, write_done} <= 2'b01;
  end
  if (m_axi_bvalid && m_axi_bready) write_done <= 0;
end

task check_memory;
  begin
    for (integer i = 0; i < MEMORY_BYTES; i++)
      if (^expected[i] !== 1'bx && memory[i] !== expected[i])
        $fatal(1, "FAIL: the byte at %0h is %h, not %h", i, memory[i], expected[i]);
    pass(EXPECTED_BYTES);
  end
endtask
