// Package rooms holds the rule for which of the module's packages may import which.
package rooms

import (
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/drainhold/drainhold/"
	root   = "../.."
)

type room string

const (
	rules     room = "the rules of a drain"
	life      room = "the rules of the node's life"
	surges    room = "the rules of a surge"
	documents room = "the documents"
	port      room = "the ports"
	tool      room = "the small tools"
	wire      room = "the gRPC contracts"
	client    room = "the clients that adapters share"
	adapter   room = "the adapters"
	journal   room = "the journal"
	service   room = "the services"
	front     room = "the local API and the views"
	settings  room = "the settings"
	wiring    room = "the wiring"
	loop      room = "the agent"
	command   room = "the commands"
	sdk       room = "the plugin SDK"
	plugin    room = "the plugins"
	tests     room = "the tests"
)

// core may be imported by all that does I/O.
var core = []room{rules, life, surges, documents, port, tool}

var mayImport = map[room][]room{
	rules:     {},
	surges:    {rules},
	life:      {rules, surges},
	documents: {rules},
	port:      {rules, life, surges, documents, port},
	tool:      {rules, documents},
	wire:      {rules, port, wire},
	client:    core,
	adapter:   with(core, wire, client),
	journal:   core,
	service:   with(core, journal),
	front:     with(core, journal, wire),
	settings:  core,
	wiring:    with(core, settings, adapter),
	loop:      with(core, journal, service, front, settings, wiring),
	command:   {rules, documents, tool, settings, loop, wiring, front, command},
	sdk:       {rules, port, wire},
	plugin:    {port, sdk},
	tests:     with(core, wire, adapter, journal, service, front, settings, wiring, loop, sdk, tests),
}

func with(base []room, more ...room) []room { return slices.Concat(base, more) }

type row struct {
	room room
	// also are imports that are the package's very job.
	also []string
}

var packages = map[string]row{
	"drain":   {room: rules},
	"witness": {room: port},

	"internal/api":   {room: documents},
	"internal/life":  {room: life},
	"internal/surge": {room: surges},
	"internal/port":  {room: port},

	"internal/addrtemplate": {room: tool},
	"internal/bootclock":    {room: tool},
	"internal/distro":       {room: tool},
	"internal/bounded":      {room: tool},
	"internal/capped":       {room: tool},
	"internal/probe":        {room: tool},
	"internal/sdbus":        {room: tool},
	"internal/text":         {room: tool},
	"internal/trusted":      {room: tool},
	"internal/textfile":     {room: tool},

	"proto/drainhold/agent/v1":   {room: wire},
	"proto/drainhold/witness/v1": {room: wire},
	"internal/pluginhost/wire":   {room: wire},

	"internal/engine":   {room: client},
	"internal/metadata": {room: client},

	"allocwatch":          {room: adapter},
	"dockerstop":          {room: adapter},
	"systemd":             {room: adapter},
	"internal/aws":        {room: adapter},
	"internal/azure":      {room: adapter},
	"internal/gcp":        {room: adapter},
	"internal/consul":     {room: adapter},
	"internal/discovery":  {room: adapter},
	"internal/haproxy":    {room: adapter},
	"internal/inforce":    {room: adapter},
	"internal/pluginhost": {room: adapter},
	"internal/podman":     {room: adapter},
	"internal/stepunit":   {room: adapter},
	"internal/procs":      {room: adapter},

	"internal/journal": {room: journal},
	"internal/doctor":  {room: service},
	"internal/hold":    {room: service},
	"internal/notices": {room: service},
	"internal/outbox":  {room: service},
	"internal/report":  {room: service},
	"internal/fleet":   {room: service},
	"internal/health":  {room: service},
	"internal/metrics": {room: service},
	"internal/sweep":   {room: service},
	"internal/control": {room: front},
	"internal/view":    {room: front},
	"internal/config":  {room: settings},

	"agent":           {room: loop},
	"internal/wiring": {room: wiring},
	"internal/remote": {room: loop},
	"cmd/drainhold":   {room: command, also: []string{"internal/hold"}},

	"witness/plugin":            {room: sdk},
	"witness/plugin/plugintest": {room: sdk, also: []string{"internal/pluginhost"}},
	"witness/witnesstest":       {room: sdk},
	"witness/example":           {room: plugin},
	"cmd/drainhold-haproxy":     {room: plugin, also: []string{"internal/haproxy"}},

	"internal/rooms":                    {room: tests},
	"e2e":                               {room: tests},
	"e2e/bench":                         {room: tests},
	"e2e/clouds":                        {room: tests},
	"e2e/costs":                         {room: tests},
	"e2e/demo":                          {room: tests},
	"e2e/drains":                        {room: tests},
	"e2e/faults":                        {room: tests},
	"e2e/fleets":                        {room: tests},
	"e2e/stays":                         {room: tests},
	"e2e/surges":                        {room: tests},
	"e2e/health":                        {room: tests},
	"e2e/internal/lab":                  {room: tests},
	"e2e/internal/lab/sandbox":          {room: tests},
	"e2e/internal/labcsi":               {room: tests},
	"e2e/internal/labcsi/plugin":        {room: tests},
	"e2e/internal/labcsi/wire":          {room: tests},
	"e2e/internal/labtask":              {room: tests},
	"e2e/internal/observer":             {room: tests},
	"e2e/internal/provision":            {room: tests},
	"e2e/limits":                        {room: tests},
	"e2e/lives":                         {room: tests},
	"e2e/manual":                        {room: tests},
	"e2e/packages":                      {room: tests},
	"e2e/podman":                        {room: tests},
	"e2e/proofs":                        {room: tests},
	"e2e/released":                      {room: tests},
	"e2e/setup":                         {room: tests},
	"e2e/setup/gotest":                  {room: tests},
	"e2e/shutdowns":                     {room: tests},
	"e2e/stalls":                        {room: tests},
	"e2e/updates":                       {room: tests},
	"e2e/versions":                      {room: tests},
	"e2e/views":                         {room: tests},
	"e2e/witnesses":                     {room: tests},
	"e2e/witnesses/internal/labwitness": {room: tests},
}

func TestEveryPackageImportsOnlyWhatItsRoomAllows(t *testing.T) {
	imports := readImports(t)
	for _, dir := range slices.Sorted(maps.Keys(imports)) {
		own, listed := packages[dir]
		if !listed {
			t.Errorf("%s is missing from the table; give it a room", dir)
			continue
		}
		allowed := func(other string) bool { return slices.Contains(mayImport[own.room], packages[other].room) }
		for _, other := range imports[dir] {
			if _, listed := packages[other]; listed && !allowed(other) && !slices.Contains(own.also, other) {
				t.Errorf("%s imports %s, but %s may not import %s", dir, other, own.room, packages[other].room)
			}
		}
		for _, other := range own.also {
			if allowed(other) || !slices.Contains(imports[dir], other) {
				t.Errorf("%s no longer needs its exception for %s; remove it", dir, other)
			}
		}
	}
	for dir := range packages {
		if _, exists := imports[dir]; !exists {
			t.Errorf("the table has %s, which does not exist", dir)
		}
	}
}

// readImports lists every package with what it imports of ours, its tests aside. Unlike go list
// it sees files of any build tag, and go test's cache notices when they change.
func readImports(t *testing.T) map[string][]string {
	t.Helper()
	imports := map[string][]string{}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		name := entry.Name()
		if entry.IsDir() && (name == "testdata" || name == "vendor" || name[0] == '.' || name[0] == '_') {
			return filepath.SkipDir
		} else if !strings.HasSuffix(name, ".go") {
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		dir, err := filepath.Rel(root, filepath.Dir(path))
		found := imports[dir]
		for _, spec := range file.Imports {
			other, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), module)
			if ours && !strings.HasSuffix(name, "_test.go") && !slices.Contains(found, other) {
				found = append(found, other)
			}
		}
		imports[dir] = found
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return imports
}
