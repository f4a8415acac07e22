package wiring

import (
	"testing"
	"time"

	"github.com/drainhold/drainhold/internal/config"
)

func TestDMIDataNamesTheCloud(t *testing.T) {
	for _, c := range []struct{ field, value, want string }{
		{"board_asset_tag", "i-0abc", "aws"}, {"bios_version", "4.11.amazon", "aws"}, {"product_name", "Google Compute Engine", "gcp"},
		{"chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77", "azure"}, {"sys_vendor", "Microsoft Corporation", ""}, {"product_uuid", "ec2a", ""},
	} {
		if got := cloudIn(func(field string) string { return map[string]string{c.field: c.value}[field] }); got != c.want {
			t.Errorf("%s = %s: got %q, want %q", c.field, c.value, got, c.want)
		}
	}
}

func TestOnlyAWatchedCloudLimitsTheShutdown(t *testing.T) {
	c := config.Default()
	if Cloud(c.Cloud) != nil {
		t.Error("a cloud is watched by default")
	}
	for provider, want := range map[string]time.Duration{"off": c.Shutdown.Timeout, "aws": c.Shutdown.Timeout, "gcp": 90 * time.Second} {
		if c.Cloud.Provider = provider; ShutdownTimeout(c) != want {
			t.Errorf("%s: got %s, want %s", provider, ShutdownTimeout(c), want)
		}
	}
}
