package config

import (
	"github.com/berth-project/berth/internal/durable"
	"github.com/berth-project/berth/internal/hostpath"
)

// LastGood is the configuration that the agent falls back on if its files are broken.
func LastGood(state hostpath.State) durable.State[Config] {
	return durable.State[Config]{Path: state.Config(), Format: 1}
}
