package agent

import (
	"context"
	"runtime/debug"
	"time"
)

// chores are what only a real host needs: its disk, its package, its kernel and the agent's own memory. Nil has none.
type chores struct {
	d      *daemon
	tidied time.Time
}

func (c *chores) beforeWrites() {
	if c != nil {
		keepReserve(c.d.state)
	}
}

func (c *chores) afterTending(ctx context.Context) {
	if c != nil && !c.d.operations.holdsMachine() {
		c.d.stockModules(ctx)
		c.d.collectWhenDue(ctx)
	}
}

// betweenOperations returns whether there is more to do soon.
func (c *chores) betweenOperations(ctx context.Context, asked bool) bool {
	return c != nil && c.d.followPackage(ctx, asked)
}

// whenIdle returns what a burst of work has left, over which Go's own scavenger takes its time.
func (c *chores) whenIdle(pause time.Duration) {
	if c != nil && pause >= idlePause && time.Since(c.tidied) > time.Minute {
		debug.FreeOSMemory()
		c.tidied = time.Now()
	}
}
