package rig

import (
	"encoding/json"
	"fmt"
	"net"
)

// monitor is a QMP connection, which lasts as long as its QEMU.
type monitor struct {
	conn net.Conn
	// reason is why QEMU ended, once done is closed.
	reason string
	done   chan struct{}
}

func dialMonitor(path string) (*monitor, error) {
	conn, err := net.Dial("unix", path)
	if err != nil {
		return nil, err
	}
	m := &monitor{conn: conn, done: make(chan struct{})}
	go m.listen()
	return m, m.execute("qmp_capabilities")
}

func (m *monitor) listen() {
	defer close(m.done)
	defer m.conn.Close()
	for messages := json.NewDecoder(m.conn); ; {
		var message struct {
			Event string
			Data  struct{ Reason string }
		}
		if messages.Decode(&message) != nil {
			return
		}
		if message.Event == "SHUTDOWN" {
			m.reason = message.Data.Reason
		}
	}
}

func (m *monitor) execute(command string) error {
	_, err := fmt.Fprintf(m.conn, `{"execute": %q}`, command)
	return err
}

// wasReset waits for QEMU to end, and tells a reboot from a power-off.
func (m *monitor) wasReset() bool {
	<-m.done
	return m.reason == "guest-reset"
}
