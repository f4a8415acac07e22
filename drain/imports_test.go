package drain_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/drainhold/drainhold/"

// purePackages are the directories that hold only rules.
var purePackages = []string{"drain", "internal/life", "internal/surge"}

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
	pure := []string{"cmp", "encoding/json", "errors", "fmt", "hash/fnv", "iter", "maps", "math", "reflect", "slices", "sort", "strconv", "strings", "time"}
	impure := []string{"time.Now", "time.Since", "time.Until", "time.Sleep", "time.After", "time.Tick", "time.NewT", "time.LoadLocation", "fmt.Print", "fmt.Scan"}
	files := map[string]*ast.File{}
	for _, dir := range purePackages {
		maps.Copy(files, productFiles(t, dir))
		pure = append(pure, module+dir)
	}
	for path, file := range files {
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
