// The host: it checks the device's identity, then runs each program of programs.hex in turn.
reg [31:0] programs[0:2*PROGRAMS-1];  // The offset of each, and the number of its commands.
reg [31:0] address = 0, written = 0, value;
reg awvalid = 0, wvalid = 0, arvalid = 0;
integer finished = 0;

assign {s_axil_awvalid, s_axil_wvalid, s_axil_arvalid} = {awvalid, wvalid, arvalid};
assign {s_axil_bready, s_axil_rready, s_axil_wstrb} = ~6'b0;
assign s_axil_awaddr = address;
assign s_axil_araddr = address;
assign s_axil_wdata = written;

task write_register(input [31:0] offset, input [31:0] data);
  begin
    {address, written, awvalid, wvalid} <= {offset, data, 2'b11};
    do begin
      @(posedge clk);
      if (s_axil_awready) awvalid <= 0;
      if (s_axil_wready) wvalid <= 0;
    end while (s_axil_bvalid !== 1);
    if (s_axil_bresp !== 0) $fatal(1, "FAIL: a write to the register %0h was refused", offset);
  end
endtask

task write_address_register(input [31:0] low_word, input [31:0] high_word, input [63:0] data);
  begin
    write_register(low_word, data[31:0]);
    if (ADDRESS_BITS > 32) write_register(high_word, data[63:32]);
  end
endtask

task read_register(input [31:0] offset);
  begin
    {address, arvalid} <= {offset, 1'b1};
    do begin
      @(posedge clk);
      if (s_axil_arready) arvalid <= 0;
    end while (s_axil_rvalid !== 1);
    if (s_axil_rresp !== 0) $fatal(1, "FAIL: a read of the register %0h was refused", offset);
    value = s_axil_rdata;
  end
endtask

task expect_register(input [31:0] offset, input [31:0] right);
  begin
    read_register(offset);
    if (value !== right) $fatal(1, "FAIL: the register %0h is %h, not %h", offset, value, right);
  end
endtask

initial begin
  $readmemh("test/programs.hex", programs);
  repeat (2) @(posedge clk);
  expect_register(REGISTER_MAGIC, MAGIC);
  expect_register(REGISTER_IDENTITY, IDENTITY);
  write_register(REGISTER_INTERRUPT_ENABLE, INTERRUPTS);
  write_register(REGISTER_RING_MASK, RING_MASK);
  write_address_register(REGISTER_MEMORY_BASE_0, REGISTER_MEMORY_BASE_0_HIGH, ORIGIN);
  write_address_register(REGISTER_WINDOW_BASE, REGISTER_WINDOW_BASE_HIGH, ORIGIN);
  write_address_register(REGISTER_WINDOW_LIMIT, REGISTER_WINDOW_LIMIT_HIGH, ORIGIN + MEMORY_BYTES - 1);
  for (integer i = 0; i < PROGRAMS; i++) begin
    write_register(REGISTER_CONTROL, CONTROL_RESET);
    do read_register(REGISTER_STATUS); while (value & STATUS_RESETTING);
    write_register(REGISTER_INTERRUPT_PENDING, INTERRUPTS);
    write_address_register(REGISTER_RING_BASE, REGISTER_RING_BASE_HIGH, ORIGIN + programs[2*i]);
    write_register(REGISTER_DOORBELL, programs[2*i+1]);
    do @(posedge clk); while (interrupt !== 1);
    expect_register(REGISTER_FAULT, 0);
    expect_register(REGISTER_RETIRED, programs[2*i+1]);
    finished++;
    $display("program %0d of %0d finished in clock %0d", finished, PROGRAMS, cycles);
    $fflush;
  end
  check_memory;
end
