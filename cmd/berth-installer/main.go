// Berth-installer is the /init of the netboot image. It writes a host image to a bare machine's disk.
package main

import "github.com/berth-project/berth/internal/installer"

func main() { installer.Main() }
