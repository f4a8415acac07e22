package released

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

const module = "github.com/drainhold/drainhold/"

// source is the product's declarations, unexported ones included.
type source struct {
	files   *token.FileSet
	ours    map[string]*types.Package
	foreign types.Importer
}

func (s *source) Import(path string) (*types.Package, error) {
	if pkg := s.ours[path]; pkg != nil {
		return pkg, nil
	}
	return s.foreign.Import(path)
}

func (s *source) check(path string, files ...*ast.File) (*types.Package, error) {
	return (&types.Config{Importer: s, IgnoreFuncBodies: true}).Check(path, s.files, files, nil)
}

// product reads the checkout once. Its result is not for parallel tests.
func product(t *testing.T) *source {
	t.Helper()
	s, err := readProduct()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

var readProduct = sync.OnceValues(func() (*source, error) {
	dirs, err := goTool("list", "-f", "{{if .GoFiles}}{{.ImportPath}}{{end}}", module+"...")
	if err != nil {
		return nil, err
	}
	args := []string{"list", "-deps", "-export", "-json=ImportPath,Dir,GoFiles,Export"}
	for path := range strings.FieldsSeq(string(dirs)) {
		if !strings.HasPrefix(path, module+"e2e") {
			args = append(args, path)
		}
	}
	listing, err := goTool(args...)
	if err != nil {
		return nil, err
	}
	exports := map[string]string{}
	s := &source{files: token.NewFileSet(), ours: map[string]*types.Package{}}
	s.foreign = importer.ForCompiler(s.files, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	// A package is listed after all that it imports.
	for decoder := json.NewDecoder(bytes.NewReader(listing)); decoder.More(); {
		var pkg struct {
			ImportPath, Dir, Export string
			GoFiles                 []string
		}
		if err := decoder.Decode(&pkg); err != nil {
			return nil, err
		}
		if exports[pkg.ImportPath] = pkg.Export; !strings.HasPrefix(pkg.ImportPath, module) {
			continue
		}
		files := make([]*ast.File, len(pkg.GoFiles))
		for i, name := range pkg.GoFiles {
			if files[i], err = parser.ParseFile(s.files, filepath.Join(pkg.Dir, name), nil, parser.SkipObjectResolution); err != nil {
				return nil, err
			}
		}
		if s.ours[pkg.ImportPath], err = s.check(pkg.ImportPath, files...); err != nil {
			return nil, err
		}
	}
	return s, nil
})

func goTool(args ...string) ([]byte, error) {
	cmd := exec.Command("go", args...)
	// As the product is built, so that the compiled code is shared.
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS="+os.Getenv("GOFLAGS")+" -tags=grpcnotrace -gcflags=all=-l -buildvcs=false")
	output, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		err = fmt.Errorf("go %s: %w\n%s", args[0], err, exit.Stderr)
	}
	return output, err
}
