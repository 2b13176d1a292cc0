package rig

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// instruction is one eBPF instruction, as a little-endian kernel reads it.
type instruction struct {
	op        uint8
	registers uint8 // source<<4 | destination
	offset    int16
	value     int32
}

const (
	load      = unix.BPF_LDX | unix.BPF_MEM | unix.BPF_W
	clear64   = unix.BPF_ST | unix.BPF_MEM | unix.BPF_DW
	set       = unix.BPF_ALU64 | unix.BPF_MOV | unix.BPF_K
	move      = unix.BPF_ALU64 | unix.BPF_MOV | unix.BPF_X
	add       = unix.BPF_ALU64 | unix.BPF_ADD | unix.BPF_K
	skipEqual = unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K
	call      = unix.BPF_JMP | unix.BPF_CALL
	exit      = unix.BPF_JMP | unix.BPF_EXIT

	helperSysctlGetName = 101
)

// onlyNetworkWrites allows every read of a sysctl, and writes only below net/, which belongs to a network namespace.
var onlyNetworkWrites = []instruction{
	{load, 0x12, 0, 0},       // r2 = whether this is a write
	{skipEqual, 0x02, 10, 0}, // a read is allowed
	{clear64, 0x0a, -8, 0},   // the start of the name goes in 8 bytes of stack
	{move, 0xa2, 0, 0},
	{add, 0x02, 0, -8},
	{set, 0x03, 0, 8},
	{set, 0x04, 0, 0},
	{call, 0, 0, helperSysctlGetName},
	{load, 0xa2, -8, 0},
	{skipEqual, 0x02, 2, int32(binary.LittleEndian.Uint32([]byte("net/")))},
	{set, 0x00, 0, 0}, // refuse
	{exit, 0, 0, 0},
	{set, 0x00, 0, 1}, // allow
	{exit, 0, 0, 0},
}

// guardSysctls keeps all processes in and below the group from changing the kernel's global settings. A read-only
// /proc/sys is not enough, since every nested container mounts a /proc of its own. The guard ends with the group.
func (g cgroup) guardSysctls() error {
	v2 := slices.IndexFunc(g, func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, "cgroup.controllers"))
		return err == nil
	})
	if v2 < 0 {
		return errors.New("container hosts need cgroup v2 mounted, alone or beside v1")
	}
	dir, err := os.Open(g[v2])
	if err != nil {
		return err
	}
	defer dir.Close()

	licence := []byte("Apache-2.0\x00")
	program, err := bpf(unix.BPF_PROG_LOAD, &struct {
		kind, length          uint32
		instructions, licence unsafe.Pointer
	}{unix.BPF_PROG_TYPE_CGROUP_SYSCTL, uint32(len(onlyNetworkWrites)), unsafe.Pointer(&onlyNetworkWrites[0]), unsafe.Pointer(&licence[0])})
	if err != nil {
		return fmt.Errorf("load the program that guards this machine's sysctls (it needs CONFIG_CGROUP_BPF): %w", err)
	}
	defer unix.Close(program)
	_, err = bpf(unix.BPF_PROG_ATTACH, &struct{ target, program, kind, flags uint32 }{
		uint32(dir.Fd()), uint32(program), unix.BPF_CGROUP_SYSCTL, unix.BPF_F_ALLOW_MULTI,
	})
	if err != nil {
		return fmt.Errorf("guard this machine's sysctls at %s: %w", dir.Name(), err)
	}
	return nil
}

func bpf[T any](command uintptr, attributes *T) (int, error) {
	result, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attributes)), unsafe.Sizeof(*attributes))
	runtime.KeepAlive(attributes)
	if errno != 0 {
		return 0, errno
	}
	return int(result), nil
}
