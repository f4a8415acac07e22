package drain_test

import (
	"errors"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/drainhold/drainhold/"

// productFiles parses the Go files under a directory of the module, tests aside.
func productFiles(t *testing.T, dir string) map[string]*ast.File {
	t.Helper()
	files := map[string]*ast.File{}
	err := filepath.WalkDir(filepath.Join("..", dir), func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			files[path], err = parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		}
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("reading the code in %s: %d files, %v", dir, len(files), err)
	}
	return files
}

func TestTheRulesHaveNoIOClockOrGoroutine(t *testing.T) {
	pure := []string{"cmp", "errors", "fmt", "hash/fnv", "iter", "maps", "math", "reflect", "slices", "sort", "strconv", "strings", "time"}
	impure := []string{"time.Now", "time.Since", "time.Until", "time.Sleep", "time.After", "time.Tick", "time.NewT", "time.LoadLocation", "fmt.Print", "fmt.Scan"}
	for path, file := range productFiles(t, "drain") {
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.ImportSpec:
				if !slices.Contains(pure, strings.Trim(node.Path.Value, `"`)) {
					t.Errorf("%s imports %s", path, node.Path.Value)
				}
			case *ast.GoStmt, *ast.ChanType:
				t.Errorf("%s has a goroutine or a channel", path)
			case *ast.SelectorExpr:
				if from, ok := node.X.(*ast.Ident); ok {
					name := from.Name + "." + node.Sel.Name
					if slices.ContainsFunc(impure, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
						t.Errorf("%s uses %s", path, name)
					}
				}
			}
			return true
		})
	}
}

func TestAdaptersImportNeitherEachOtherNorTheAgent(t *testing.T) {
	adapters := []string{"allocwatch", "dockerstop", "systemd", "internal/consul", "internal/procs"}
	for _, adapter := range adapters {
		t.Run(adapter, func(t *testing.T) {
			if _, err := os.Stat(filepath.Join("..", adapter)); errors.Is(err, fs.ErrNotExist) {
				t.Skip("no such package")
			}
			for path, file := range productFiles(t, adapter) {
				for _, spec := range file.Imports {
					imported := strings.Trim(spec.Path.Value, `"`) + "/"
					for _, other := range append([]string{"agent", "cmd"}, adapters...) {
						if other != adapter && strings.HasPrefix(imported, module+other+"/") {
							t.Errorf("%s imports %s", path, spec.Path.Value)
						}
					}
				}
			}
		})
	}
}
