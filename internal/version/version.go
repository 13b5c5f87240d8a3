// Package version says which source a program was built from.
package version

import "runtime/debug"

// stamped is set by the Makefile, through the linker.
var stamped string

// String returns the version that make stamped, else the one that the go command recorded.
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
