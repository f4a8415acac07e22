package main

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
)

// version is set by the linker for a release.
var version string

func currentVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(info.Main.Version, "v") {
		return info.Main.Version[1:]
	}
	return "dev"
}

func init() {
	register(command{
		name:    "version",
		summary: "Print the version",
		example: "drainhold version",
		define: func(*flag.FlagSet) func(context.Context, []string) error {
			return func(context.Context, []string) error {
				fmt.Printf("drainhold %s (%s, %s/%s)\n", currentVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
				return nil
			}
		},
	})
}
