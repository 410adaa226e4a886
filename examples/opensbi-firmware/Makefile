build/board.dtb: board.dts build/virt.dts
	dtc -q -o $@ $<

build/virt.dts:
	mkdir -p build
	qemu-system-riscv64 -machine virt,aia=aplic-imsic,dumpdtb=build/virt.dtb -smp 2 -m 64M -nic none -display none
	dtc -q -O dts -o $@ build/virt.dtb
