package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
	"github.com/zclconf/go-cty/cty/gocty"
)

// setter stores one setting. Its error completes a sentence that starts with the key.
type setter func(cty.Value) error

// section is the schema of a file or of a block, bound to where its values go.
type section struct {
	settings map[string]setter
	blocks   map[string]section
	// named holds the blocks with a label, such as plugin "haproxy".
	named map[string]func(name string) section
	// finish runs after the block has been read.
	finish func() error
}

func (s section) decode(body hcl.Body) hcl.Diagnostics {
	schema := &hcl.BodySchema{}
	for _, name := range slices.Sorted(maps.Keys(s.settings)) {
		schema.Attributes = append(schema.Attributes, hcl.AttributeSchema{Name: name})
	}
	for _, name := range slices.Sorted(maps.Keys(s.blocks)) {
		schema.Blocks = append(schema.Blocks, hcl.BlockHeaderSchema{Type: name})
	}
	for _, name := range slices.Sorted(maps.Keys(s.named)) {
		schema.Blocks = append(schema.Blocks, hcl.BlockHeaderSchema{Type: name, LabelNames: []string{"name"}})
	}
	content, problems := body.Content(schema)
	for name, attribute := range content.Attributes {
		value, bad := attribute.Expr.Value(nil)
		if bad.HasErrors() {
			problems = problems.Append(problemAt(attribute.Range, name+" is not a plain value; put text in double quotes, and write ${ in it as $${"))
		} else if value.IsNull() {
			continue
		} else if err := s.settings[name](value); err != nil {
			problems = problems.Append(problemAt(attribute.Range, name+" "+err.Error()))
		}
	}
	for _, block := range content.Blocks {
		inner, header := s.blocks[block.Type], block.Type
		if len(block.Labels) > 0 {
			inner, header = s.named[block.Type](block.Labels[0]), fmt.Sprintf("%s %q", block.Type, block.Labels[0])
		}
		found := inner.decode(block.Body)
		problems = problems.Extend(found)
		if inner.finish == nil || found.HasErrors() {
			continue
		}
		if err := inner.finish(); err != nil {
			problems = problems.Append(problemAt(block.DefRange, header+" "+err.Error()))
		}
	}
	return problems
}

func problemAt(place hcl.Range, text string) *hcl.Diagnostic {
	return &hcl.Diagnostic{Severity: hcl.DiagError, Detail: text, Subject: &place}
}

// homes maps each key to the blocks in which it is valid.
func (s section) homes(path string, into map[string][]string) map[string][]string {
	for name := range s.settings {
		into[name] = append(into[name], path)
	}
	for name, inner := range s.blocks {
		inner.homes("in the "+name+" block", into)
	}
	return into
}

// mostMistakes are shown of one file.
const mostMistakes = 20

var quotedKey = regexp.MustCompile(`named "([^"]+)"`)

// describe gives each problem as "file:line: text". HCL itself suggests a key
// that is spelled alike, and this adds where a misplaced one belongs.
func describe(path string, problems hcl.Diagnostics) error {
	line := func(d *hcl.Diagnostic) int {
		if d.Subject == nil {
			return 1
		}
		return d.Subject.Start.Line
	}
	slices.SortStableFunc(problems, func(a, b *hcl.Diagnostic) int { return cmp.Compare(line(a), line(b)) })
	var errs []error
	for i, problem := range problems {
		if i == mostMistakes {
			errs = append(errs, fmt.Errorf("%s: and %d more mistakes", path, len(problems)-i))
			break
		}
		text := cmp.Or(problem.Detail, problem.Summary)
		if key := quotedKey.FindStringSubmatch(text); key != nil && key[1] == "spot" {
			// HCL would suggest "stop", which is another notice.
			text = `A spot interruption is called "preemption", in the cloud's actions block.`
		} else if key != nil && !strings.Contains(text, "Did you mean") {
			homes := rootSection(&Config{}).homes("at the top level", map[string][]string{})[strings.ReplaceAll(strings.ToLower(key[1]), "-", "_")]
			slices.Sort(homes)
			if key[1] == "token" {
				text += " A token is never kept in this file; use token_file or the environment."
			} else if len(homes) > 0 {
				text += " It belongs " + strings.Join(homes, " or ") + "."
			}
		}
		errs = append(errs, fmt.Errorf("%s:%d: %s", path, line(problem), text))
	}
	return errors.Join(errs...)
}

func typed[T any](target *T, want cty.Type, expected string) setter {
	return func(value cty.Value) error {
		var parsed T
		value, err := convert.Convert(value, want)
		if err != nil || gocty.FromCtyValue(value, &parsed) != nil {
			return errors.New("must be " + expected)
		}
		*target = parsed
		return nil
	}
}

// text stores a string that passes the checks. Space around it is dropped.
func text(target *string, checks ...func(string) error) setter {
	return func(value cty.Value) error {
		var parsed string
		if err := typed(&parsed, cty.String, "text in double quotes")(value); err != nil {
			return err
		}
		parsed = strings.TrimSpace(parsed)
		for _, check := range checks {
			if err := check(parsed); err != nil {
				return err
			}
		}
		*target = parsed
		return nil
	}
}

func truth(target *bool) setter { return typed(target, cty.Bool, "true or false") }

func words(target *[]string) setter {
	return typed(target, cty.List(cty.String), `a list of text, such as ["a", "b"]`)
}

func span(target *time.Duration, least, most time.Duration) setter {
	return text(new(string), func(written string) error {
		parsed, err := time.ParseDuration(strings.ReplaceAll(written, " ", ""))
		switch {
		case err != nil:
			return fmt.Errorf(`is %q; write a duration with its unit, such as "90s" or "5m"`, written)
		case parsed < least || parsed > most:
			return fmt.Errorf("is %s; it must be between %s and %s", written, least, most)
		}
		*target = parsed
		return nil
	})
}

// spanOrZero is span for a setting whose zero means the default.
func spanOrZero(target *time.Duration, least, most time.Duration) setter {
	return func(value cty.Value) error {
		if span(target, 0, 0)(value) == nil {
			return nil
		}
		return span(target, least, most)(value)
	}
}
