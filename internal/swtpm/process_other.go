//go:build !linux

package swtpm

import "syscall"

// Only Linux can tie a child's life to its parent's.
func processAttributes(bool) *syscall.SysProcAttr { return nil }
