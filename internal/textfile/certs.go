package textfile

import (
	"fmt"
	"os"
)

// largestCerts has room for the largest bundles that distributions ship.
const largestCerts = 16 << 20

// CheckCerts refuses files that a TLS library would read for ever. It leaves a
// missing one for the library to report.
func CheckCerts(paths ...string) error {
	for _, path := range paths {
		switch info, err := os.Stat(path); {
		case err != nil:
		case info.Mode()&os.ModeDevice != 0 && path != os.DevNull:
			return fmt.Errorf("%s is not a regular file", path)
		case info.Size() > largestCerts:
			return fmt.Errorf("%s is larger than %d MiB", path, largestCerts>>20)
		}
	}
	return nil
}
