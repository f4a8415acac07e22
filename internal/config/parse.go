package config

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"

	"github.com/drainhold/drainhold/internal/api"
)

// parse reads HCL or JSON that is within the limits.
func parse(path string, data []byte) (hcl.Body, hcl.Diagnostics) {
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) || strings.EqualFold(filepath.Ext(path), ".json") {
		if problems := checkJSONLimits(data); problems != nil {
			return nil, problems
		}
		file, problems := hcljson.Parse(data, path)
		return file.Body, firstMistake(data, problems)
	}
	if problems := checkHCLLimits(data); problems != nil {
		return nil, problems
	}
	file, problems := hclsyntax.ParseConfig(data, path, hcl.InitialPos)
	if body, ok := file.Body.(*hclsyntax.Body); ok && !problems.HasErrors() {
		return body, checkCosts(body)
	}
	return nil, firstMistake(data, problems)
}

// firstMistake drops what follows a syntax error, which is mostly its echo. HCL does not
// name a character that it stumbles on, and an editor may not show it.
func firstMistake(data []byte, problems hcl.Diagnostics) hcl.Diagnostics {
	if !problems.HasErrors() {
		return nil
	}
	if place := problems[0].Subject; place != nil && place.Start.Byte < len(data) {
		r, _ := utf8.DecodeRune(data[place.Start.Byte:])
		name := api.Odd(r)
		if name == "" && r > unicode.MaxASCII && problems[0].Summary == "Invalid character" {
			name = fmt.Sprintf("%U, %[1]q", r)
		}
		if name != "" {
			return hcl.Diagnostics{problemAt(*place, name+", is not valid here; delete it, or type the plain character instead")}
		}
	}
	return problems[:1]
}
