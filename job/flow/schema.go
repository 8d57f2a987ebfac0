package flow

import (
	"encoding/json"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/peergrid/peergrid/job"
)

type schema = map[string]any

func refer(name string) schema    { return schema{"$ref": "#/$defs/" + name} }
func anyOf(list ...schema) schema { return schema{"anyOf": list} }
func byName(value schema) schema {
	return schema{"type": []string{"object", "null"}, "propertyNames": refer("name"), "additionalProperties": value}
}

// shapes describes the keys that a job file does not have.
var shapes = map[string]struct {
	schema
	about string
}{
	"$schema":      {refer("value"), "Where an editor finds this schema"},
	"name":         {refer("value"), "Stands for the flow's id in commands"},
	"description":  {refer("value"), "What it is, for people"},
	"out_dir":      {refer("value"), "Where results land, in a directory for each step"},
	"params":       {byName(anyOf(refer("value"), refer("param"))), "Parameters, each with its default. {NAME} stands for the value"},
	"data":         {byName(anyOf(refer("values"), refer("data"))), "Files that steps read, each by a path or pattern"},
	"services":     {byName(anyOf(schema{"type": "string"}, refer("service"))), "Services for this file's steps: a definition, or the file that holds one"},
	"steps":        {byName(refer("step")), "The steps, in any order"},
	"defaults":     {refer("defaults"), "Needs and settings for the steps that do not have their own"},
	"default":      {refer("value"), "The value, unless another is given"},
	"choices":      {refer("values"), "The only values allowed"},
	"type":         {refer("value"), "A word that must be the same at both ends of an edge, such as csv"},
	"path":         {refer("values"), "Files or directories; may be a pattern"},
	"published":    {refer("value"), "Data in the registry, as [PROVIDER/]NAME[@VERSION]"},
	"from":         {refer("value"), "STEP.PORT, or a data node"},
	"all":          {refer("flag"), "In a chain, take the files of every task and not only those of the same item"},
	"service":      {refer("value"), "A service of this file, or one in the registry as [PROVIDER/]NAME[@VERSION]"},
	"version":      {refer("value"), "Such as 1 or 2.0.3. A published version never changes"},
	"with":         {byName(refer("value")), "Values for the service's parameters"},
	"in":           {byName(anyOf(refer("value"), refer("input"))), "Input ports, each with its source. {NAME} stands for its files"},
	"out":          {byName(anyOf(refer("value"), refer("output"))), "Output ports, each with its path. {NAME} stands for the path"},
	"after":        {refer("values"), "Steps that must be done first"},
	"keep":         {refer("values"), "Outputs that are results although a step reads them, or true for all"},
	"on_owner":     {refer("flag"), "Run on the node that holds the flow"},
	"reuse":        {refer("flag"), "False for a step that must run every time"},
	"each_file_of": {refer("value"), "A task for each file of a port or data node"},
	"each_row_of":  {refer("value"), "A task for each row of the table in a port or data node"},
	"each_task_of": {refer("value"), "A task for each task of a step, which starts as soon as that one is done"},
	"recipes":      {byName(refer("recipe")), "Ways to run the service. The first that the network can run is taken"},
}

// mapping describes the keys that the parser reads at one place.
func mapping(keys fields, more ...schema) schema {
	properties := schema{}
	for key := range keys {
		if shape, ok := shapes[key]; ok {
			described := maps.Clone(shape.schema)
			described["description"], properties[key] = shape.about, described
		} else {
			properties[key] = refer(jobShape(key))
		}
	}
	s := schema{"type": "object", "properties": properties, "additionalProperties": false}
	for _, extra := range more {
		for key, value := range extra {
			if _, isProperty := properties[key]; isProperty {
				properties[key] = value
			} else {
				s[key] = value
			}
		}
	}
	return s
}

// jobShape names what a key of a job file takes, as its reader tells.
func jobShape(key string) string {
	takes := func(n *yaml.Node) bool {
		_, shapeless := job.Scalar(n)
		err := new(job.Draft).SetNode(key, n)
		return err == nil || err.Error() != shapeless.Error()
	}
	switch {
	case takes(&yaml.Node{Kind: yaml.MappingNode}):
		return "structure"
	case takes(&yaml.Node{Kind: yaml.SequenceNode}):
		return "values"
	}
	return "value"
}

// Schema gives the JSON Schema of a file that holds a flow or a service. It has each key in its usual spelling,
// and says nothing of what only Compile can check, such as names and types.
func Schema() []byte {
	p, scalar := new(parser), []string{"string", "number", "boolean", "null"}
	required := func(keys ...string) schema { return schema{"required": keys} }
	serviceInputs := schema{"in": byName(anyOf(refer("value"), mapping(p.portFields(new(portDef), serviceInput))))}
	service := func(keys fields) fields { return p.serviceFields(new(serviceDef), new(recipeDef), keys) }
	leftToService := schema{"dependentSchemas": schema{"service": schema{"propertyNames": schema{"not": schema{"enum": append([]string{"out"}, workKeys...)}}}}}
	data, _ := json.MarshalIndent(schema{ // It holds only text, lists and mappings.
		"$schema": "https://json-schema.org/draft/2020-12/schema",
		"title":   "A peergrid flow or service",
		"if":      required("service"), "then": refer("serviceFile"), "else": refer("flow"),
		"$defs": schema{
			"flow":        mapping(p.flowFields(new(flowDef)), required("steps"), schema{"allOf": []schema{{"properties": schema{"steps": schema{"type": "object", "minProperties": 1}}}}}),
			"serviceFile": mapping(service(p.serviceFileFields(new(serviceDef))), serviceInputs, schema{"service": refer("name")}),
			"service":     mapping(service(fields{}), serviceInputs),
			"recipe":      mapping(p.recipeFields(new(recipeDef), fields{})),
			"step":        mapping(p.stepFields(new(stepDef)), anyOf(required("command"), required("shell"), required("service")), leftToService),
			"defaults":    mapping(settingFields(nil, fields{}, itemKeys, workKeys)),
			"param":       mapping(p.paramFields(new(paramDef)), schema{"type": schema{"enum": slices.Clone(paramTypes)}}),
			"data":        mapping(p.dataFields(new(dataDef)), schema{"oneOf": []schema{required("path"), required("published")}}),
			"input":       mapping(p.portFields(new(portDef), stepInput), required("from")),
			"output":      mapping(p.portFields(new(portDef), anyOutput), schema{"path": refer("value")}),
			"name":        schema{"type": "string", "pattern": `^[\p{L}_][\p{L}\p{N}_-]*$`, "maxLength": maxName},
			"flag":        schema{"type": []string{"boolean", "string", "null"}},
			"value":       schema{"type": scalar},
			"values":      anyOf(refer("value"), schema{"type": "array", "items": refer("value")}),
			"structure":   schema{"type": append([]string{"array", "object"}, scalar...)},
		},
	}, "", "  ")
	return append(data, '\n')
}
