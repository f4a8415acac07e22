// Setup installs and caches what the tests need, as far as this user and host allow.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"

	"github.com/drainhold/drainhold/e2e/internal/provision"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	complete := true
	for _, step := range []func(context.Context) error{installPackages, fetchNomad, fetchConsul, fetchPodman, fetchPromtool, buildEC2Mock, buildGuest} {
		if err := step(ctx); err != nil {
			fmt.Fprintln(os.Stderr, "setup:", err)
			complete = false
		}
	}
	if ctx.Err() != nil || !complete && os.Getenv("CI") == "true" {
		os.Exit(1)
	}
	if !complete {
		fmt.Fprintln(os.Stderr, "setup: the tests that need these will be skipped")
	}
}

func installPackages(ctx context.Context) error {
	missing := provision.MissingPackages()
	if len(missing) == 0 {
		return nil
	}
	names := strings.Join(missing, " ")
	if !provision.CanInstall() {
		return fmt.Errorf("not root on Debian, so these packages stay missing: %s", names)
	}
	fmt.Println("setup: installing Debian packages:", names)
	return provision.Install(ctx, missing)
}

func fetchNomad(ctx context.Context) error {
	_, err := provision.Nomad(ctx, "")
	return err
}

func fetchConsul(ctx context.Context) error {
	_, err := provision.Consul(ctx)
	return err
}

func fetchPodman(ctx context.Context) error {
	_, err := provision.Podman(ctx)
	return err
}

func fetchPromtool(ctx context.Context) error {
	_, err := provision.Promtool(ctx)
	return err
}

func buildEC2Mock(ctx context.Context) error {
	_, err := provision.EC2Mock(ctx)
	return err
}

func buildGuest(ctx context.Context) error {
	if os.Geteuid() != 0 {
		return fmt.Errorf("user %d is not root, so there is no Docker and no systemd guest", os.Geteuid())
	}
	_, err := provision.GuestRoot(ctx, "")
	if err == nil && provision.Slow {
		_, err = provision.SSHGuestRoot(ctx, "")
	}
	return err
}
