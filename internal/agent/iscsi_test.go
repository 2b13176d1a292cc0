package agent

import (
	"maps"
	"testing"
)

func TestLoadedFilesLeaveOutWhatIsPreloaded(t *testing.T) {
	got := loadedFiles(`	linux-vdso.so.1 (0x00007ffc)
	/$LIB/libmonitor.so => /lib64/libmonitor.so (0x00007f01)
	libkmod.so.2 => /lib64/libkmod.so.2 (0x00007f02)
	/lib64/ld-linux-x86-64.so.2 => /usr/lib64/ld-linux-x86-64.so.2 (0x00007f03)
	/opt/audit/libaudit.so (0x00007f04)
`)
	if want := (map[string]string{loader: "/lib64/ld-linux-x86-64.so.2", "libkmod.so.2": "/lib64/libkmod.so.2"}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
