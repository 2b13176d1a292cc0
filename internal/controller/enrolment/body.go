package enrolment

import (
	"io"

	"github.com/berth-project/berth/internal/enroll"
)

// metered reads a request's body on a budget that all requests share. It charges for what has arrived, so that a
// sender cannot take up the budget by announcing a size.
type metered struct {
	body       io.Reader
	budget     *shares
	source     string
	read, held int
}

func (m *metered) Read(p []byte) (int, error) {
	n, err := m.body.Read(p)
	m.read += n
	if due := m.read - freeBody - m.held; due > 0 {
		if !m.budget.take(m.source, due) {
			return n, refuse(enroll.ReasonRateLimited, "the controller is receiving too many large requests; try again shortly")
		}
		m.held += due
	}
	return n, err
}

func (m *metered) release() { m.budget.giveBack(m.source, m.held) }
