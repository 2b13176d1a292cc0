// Package installscript holds the shell script that brings the agent onto a host and runs `berth join`.
package installscript

import _ "embed"

// Script is what the controller serves at /install.sh, and what user data carries.
//
//go:embed install.sh
var Script []byte
