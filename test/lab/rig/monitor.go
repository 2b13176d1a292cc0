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
	// answers has the error, or else nothing, of each call.
	answers chan string
}

func dialMonitor(path string) (*monitor, error) {
	conn, err := net.Dial("unix", path)
	if err != nil {
		return nil, err
	}
	m := &monitor{conn: conn, done: make(chan struct{}), answers: make(chan string, 1)}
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
			ID    string
			Error struct{ Desc string }
		}
		if messages.Decode(&message) != nil {
			return
		}
		if message.ID != "" {
			m.answers <- message.Error.Desc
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

// call takes its arguments as JSON, and waits for the answer.
func (m *monitor) call(command, arguments string) error {
	if _, err := fmt.Fprintf(m.conn, `{"execute": %q, "arguments": %s, "id": "call"}`, command, arguments); err != nil {
		return err
	}
	select {
	case <-m.done:
		return fmt.Errorf("%s: QEMU has ended", command)
	case refusal := <-m.answers:
		if refusal != "" {
			return fmt.Errorf("%s: %s", command, refusal)
		}
		return nil
	}
}

// wasReset waits for QEMU to end, and tells a reboot from a power-off.
func (m *monitor) wasReset() bool {
	<-m.done
	return m.reason == "guest-reset"
}
