package job

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const maxJobFile = 4 * MiB

var (
	yamlError = regexp.MustCompile(`^yaml: line (\d+): (.*)`)
	// JSON is YAML, except for the way it escapes characters such as emoji.
	jsonEscape = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|\\.`)
)

// ParseDocument reads the one document of a file in YAML or JSON. It gives nil if there is none.
func ParseDocument(text string) (*yaml.Node, error) {
	if Size(len(text)) > maxJobFile {
		return nil, fmt.Errorf("a job or flow file may have at most %s; keep long lists in a file for each_line or each_row", maxJobFile)
	}
	if json.Valid([]byte(text)) {
		text = jsonEscape.ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(escape string) string {
			if len(escape) > 2 || escape == `\/` {
				_ = json.Unmarshal([]byte(`"`+escape+`"`), &escape) // it is part of valid JSON
			}
			return escape
		})
	}
	var root *yaml.Node
	for dec := yaml.NewDecoder(strings.NewReader(text)); ; {
		var doc yaml.Node
		if err := dec.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, explainYAML(err, text)
		}
		if doc.Content[0].Tag == "!!null" {
			continue
		}
		if root != nil {
			return nil, atLine(doc.Line, "a second document starts here; a file holds one job or flow")
		}
		root = doc.Content[0]
		if _, err := weigh(root, map[*yaml.Node]Size{}); err != nil {
			return nil, err
		}
	}
	return root, nil
}

// weigh gives about the size of a node with its aliases written out, so that no reader need guard against them.
// anchors holds that of each anchor that has ended.
func weigh(n *yaml.Node, anchors map[*yaml.Node]Size) (Size, error) {
	const perNode = 12
	size := Size(perNode + len(n.Value))
	if n.Kind == yaml.AliasNode {
		if size = anchors[n.Alias]; size == 0 {
			return 0, atLine(n.Line, "the alias *%s stands for something that holds it", n.Value)
		}
	}
	for _, child := range n.Content {
		more, err := weigh(child, anchors)
		if err != nil {
			return 0, err
		}
		if size += more; size > MaxSpecSize {
			return 0, atLine(child.Line, "the file's aliases stand for more than %s; use fewer, or split it", MaxSpecSize)
		}
	}
	if n.Anchor != "" {
		anchors[n] = size
	}
	return size, nil
}

// slips are the usual causes of a syntax error that cannot be seen, or that come of pasting.
var slips = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile("^```"), "it is a Markdown fence; remove it"},
	{regexp.MustCompile(`^ *\t`), "it is indented with a tab; indent with spaces"},
	{regexp.MustCompile(`^ *\x{a0}|:\x{a0}`), "it has a no-break space, as text from a web page may; type a plain space in its place"},
	{regexp.MustCompile(`^\s*//`), "it is a // comment, which JSON does not have; in YAML, write #"},
}

func explainYAML(err error, text string) error {
	line, message := 0, strings.TrimPrefix(err.Error(), "yaml: ")
	if m := yamlError.FindStringSubmatch(err.Error()); m != nil {
		line, _ = strconv.Atoi(m[1])
		message = m[2]
	}
	// The parser may notice a slip a line early or two late, and gives no number for the first.
	lines := strings.Split(text, "\n")
	for i := max(line-3, 0); i <= line && i < len(lines); i++ {
		for _, slip := range slips {
			if slip.pattern.MatchString(lines[i]) {
				return atLine(i+1, "not valid YAML or JSON: %s", slip.cause)
			}
		}
	}
	if line == 0 {
		return fmt.Errorf("not valid YAML or JSON: %s", message)
	}
	return atLine(line, "not valid YAML or JSON: %s; indent with spaces, and put quotes around text that holds any of { } [ ] * : #", message)
}
