package api_test

import (
	"fmt"
	"strings"
	"testing"
)

// Fields that make a valid spec, or part of one.
const (
	someBMC       = `redfish: {url: u, username: r, passwordRef: {name: a, namespace: b}}`
	someOperation = `operationKind: NodeReboot, machineRef: m`
	someSite      = `nodeCidrs: [10.0.0.0/24], podCidrAssignments: [{cidrBlocks: [10.1.0.0/16]}]`
	someObject    = `machineRef: {apiGroup: g, kind: K, name: a}`
)

func (s *schemaBench) wantCreation(t *testing.T, kind, spec, refusal string) {
	t.Helper()
	_, err := s.create(t, kind, spec)
	wantVerdict(t, kind+" {"+spec+"}", err, refusal)
}

func (s *schemaBench) enums(t *testing.T) {
	for _, tc := range []struct{ kind, spec, values string }{
		{"Machine", `host: {provisioningFormat: %s}`, "CloudInit Ignition"},
		{"Machine", `pxe: {image: i, architecture: %s}`, "amd64 arm64"},
		{"Machine", `host: {netboot: {image: i, ` + someBMC + `, bootProtocol: %s}}`, "PXE HTTP VirtualMedia"},
		{"MachineConfiguration", `template: {host: {provisioningFormat: %s}}`, "CloudInit Ignition"},
		{"MachineConfiguration", `template: {}, updateStrategy: {type: %s}`, "OnDelete RollingUpdate"},
		{"MachineOperation", `machineRef: m, operationKind: %s`,
			"NodeReboot NodeRepave AgentUpgrade AgentReset HostHardReboot HostSoftReboot HostPowerOff HostPowerOn HostReplace"},
		{"MachineOperationCredential", `siteName: s, provider: p, auth: {mode: %s}`, "WorkloadIdentity ExternalPlugin"},
		{"Site", someSite + `, tunnelProtocol: %s`, "WireGuard IPIP GENEVE VXLAN None Auto"},
	} {
		for value := range strings.FieldsSeq(tc.values) {
			s.wantCreation(t, tc.kind, fmt.Sprintf(tc.spec, value), "")
		}
		s.wantCreation(t, tc.kind, fmt.Sprintf(tc.spec, "Other"), `Unsupported value: "Other"`)
	}
}

func (s *schemaBench) bounds(t *testing.T) {
	const unbounded = 0
	for _, tc := range []struct {
		kind, spec  string
		least, most int
	}{
		{"MachineConfiguration", `template: {}, revisionHistoryLimit: %d`, 0, unbounded},
		{"MachineConfigurationVersion", `template: {}, version: %d`, 1, unbounded},
		{"MachineOperation", someOperation + `, ttlSecondsAfterFinished: %d`, 0, unbounded},
		{"Site", someSite + `, components: {metalman: {replicas: %d}}`, 0, unbounded},
		{"Site", someSite + `, tunnelMTU: %d`, 576, 9000},
		{"Site", someSite + `, healthCheckSettings: {detectMultiplier: %d}`, 1, 255},
		{"Site", `nodeCidrs: [a], podCidrAssignments: [{cidrBlocks: [b], nodeBlockSizes: {ipv4: %d}}]`, 1, 32},
		{"Site", `nodeCidrs: [a], podCidrAssignments: [{cidrBlocks: [b], nodeBlockSizes: {ipv6: %d}}]`, 1, 128},
	} {
		s.wantCreation(t, tc.kind, fmt.Sprintf(tc.spec, tc.least), "")
		s.wantCreation(t, tc.kind, fmt.Sprintf(tc.spec, tc.least-1), "greater than or equal to")
		if tc.most != unbounded {
			s.wantCreation(t, tc.kind, fmt.Sprintf(tc.spec, tc.most), "")
			s.wantCreation(t, tc.kind, fmt.Sprintf(tc.spec, tc.most+1), "less than or equal to")
		}
	}
}

func (s *schemaBench) creation(t *testing.T) {
	const (
		empty, missing, none = "at least 1 chars", "Required value", "at least 1 items"
		oneOwner, legacy     = "at most one of netboot", "cannot be combined with legacy"
		oneTarget, badHash   = "exactly one of machineRef and machineSelector", "64 hexadecimal digits"
	)
	digits := strings.Repeat("a1", 32)
	for kind, cases := range map[string]map[string]string{
		"Machine": {
			``: "",
			`identity: {ekHash: "sha256:` + digits + `", allowKeyFile: true}`:                   "",
			`identity: {ekHash: "SHA256:` + strings.ToUpper(digits) + `"}`:                      "",
			`identity: {ekHash: "sha256:` + digits[1:] + `"}`:                                   badHash,
			`identity: {ekHash: "sha256:` + digits + `0"}`:                                      badHash,
			`identity: {ekHash: "sha256:g` + digits[1:] + `"}`:                                  badHash,
			`identity: {ekHash: "sha256:` + digits + `", keyFileHash: "sha256:` + digits + `"}`: "not both",

			`host: {netboot: {image: i}, azure: {resourceID: r}}`:                    oneOwner,
			`host: {netboot: {image: i}, external: {provider: p, providerID: i}}`:    oneOwner,
			`host: {azure: {resourceID: r}, external: {provider: p, providerID: i}}`: oneOwner,
			`host: {netboot: {image: i}}, pxe: {image: i}`:                           legacy,
			`host: {azure: {resourceID: r}}, provider: p`:                            legacy,
			`host: {external: {provider: p, providerID: i}}, providerID: i`:          legacy,
			`host: {image: i}, pxe: {image: i}, provider: p, providerID: i`:          "",
			`host: {external: {provider: p}}`:                                        "providerID or machineRef is required",
			`host: {external: {provider: p, ` + someObject + `}}`:                    "",
			`host: {netboot: {image: i, bootProtocol: VirtualMedia}}`:                "VirtualMedia requires redfish",
			`pxe: {image: i, bootProtocol: VirtualMedia}`:                            "VirtualMedia requires redfish",

			`provider: ""`:                                    empty,
			`host: {azure: {resourceID: ""}}`:                 empty,
			`host: {external: {provider: "", providerID: i}}`: empty,
			`configurationRef: {name: ""}`:                    empty,
			`kubernetes: {nodeRef: {name: ""}}`:               empty,
			`ssh: {username: u}`:                              missing,
			`pxe: {}`:                                         missing,
			`pxe: {image: i, dhcpLeases: [{ipv4: a}]}`:        missing,
		},
		"MachineConfiguration": {
			`priority: 1`:           missing,
			`template: {agent: {}}`: missing,
			`template: {kubernetes: {registerWithTaints: [{key: k, effect: NoSchedule}]}}`: "",
			`template: {}, updateStrategy: {maxUnavailable: 3}`:                            "",
			`template: {}, updateStrategy: {maxUnavailable: "25%"}`:                        "",
			`template: {}, updateStrategy: {maxUnavailable: "101%"}`:                       "percentage",
			`template: {}, updateStrategy: {maxUnavailable: some}`:                         "percentage",
		},
		"MachineOperation": {
			``:                          missing,
			`machineRef: m`:             missing,
			`operationKind: NodeReboot`: oneTarget,
			`operationKind: NodeReboot, machineRef: ""`:                                                    oneTarget,
			someOperation + `, machineSelector: {matchLabels: {a: b}}`:                                     oneTarget,
			`operationKind: NodeReboot, machineSelector: {}`:                                               "must not be empty",
			`operationKind: NodeReboot, machineSelector: {matchLabels: {}, matchExpressions: []}`:          "must not be empty",
			`operationKind: NodeReboot, machineSelector: {matchLabels: {a: b}}`:                            "",
			`operationKind: NodeReboot, machineSelector: {matchExpressions: [{key: a, operator: Exists}]}`: "",
		},
		"MachineOperationCredential": {
			`siteName: s, provider: p`:                                                                    missing,
			`siteName: "", provider: p, auth: {mode: WorkloadIdentity}`:                                   empty,
			`siteName: s, provider: "", auth: {mode: WorkloadIdentity}`:                                   empty,
			`siteName: s, provider: p, auth: {mode: ExternalPlugin, secretRef: {name: a, namespace: ""}}`: empty,
		},
		"TrustPolicy": {
			`requireSecureBoot: true`:                      missing,
			`machineSelector: {}`:                          "require something",
			`machineSelector: {}, requireSecureBoot: true`: "",
			`machineSelector: {matchExpressions: [{key: a, operator: In}]}, requireSecureBoot: true`:                    "each operator",
			`machineSelector: {}, allowedPCRs: [{name: a, pcrs: [{index: 7, value: ` + digits + `}]}]`:                  "",
			`machineSelector: {}, allowedPCRs: [{name: a, pcrs: [{index: 10, value: ` + digits + `}]}]`:                 "not quoted",
			`machineSelector: {}, allowedPCRs: [{name: a, pcrs: [{index: 7, value: ` + digits[2:] + `}]}]`:              "64 in sha256",
			`machineSelector: {}, allowedPCRs: [{name: a, bank: sha1, pcrs: [{index: 7, value: ` + digits[:40] + `}]}]`: "needs allowSHA1",
		},
		"RevokedKey": {
			`keyHash: "sha256:` + digits + `"`: "metadata.name must be",
			`keyHash: stolen`:                  badHash,
		},
		"Site": {
			`nodeCidrs: [a]`: missing,
			`nodeCidrs: [], podCidrAssignments: [{cidrBlocks: [b]}]`:                       none,
			`nodeCidrs: [a], podCidrAssignments: []`:                                       none,
			`nodeCidrs: [a], podCidrAssignments: [{cidrBlocks: []}]`:                       none,
			someSite + `, healthCheckSettings: {receiveInterval: 1s, transmitInterval: 9}`: "",
		},
	} {
		for spec, refusal := range cases {
			s.wantCreation(t, kind, spec, refusal)
		}
	}
}

func (s *schemaBench) transitions(t *testing.T) {
	const (
		netboot  = `host: {netboot: {image: i}}`
		azure    = `host: {azure: {resourceID: r}}`
		external = `host: {external: {provider: p, providerID: i}}`
		byObject = `host: {external: {provider: p, providerID: i, ` + someObject + `}}`
	)
	type transition struct{ kind, spec, patch, refusal string }
	cases := []transition{
		{"Machine", ``, `spec: {` + netboot + `}`, ""},
		{"Machine", ``, `spec: {provider: p}`, ""},
		{"Machine", `agent: {image: i}`, `spec: null`, ""},
		{"Machine", `pxe: {image: i}`, `spec: {pxe: null, ` + netboot + `}`, ""},
		{"Machine", `provider: p`, `spec: {providerID: i}`, ""},
		{"Machine", `provider: p`, `spec: {provider: q}`, "provider is immutable"},
		{"Machine", `provider: p`, `spec: {provider: null}`, "provider is immutable"},
		{"Machine", `provider: p`, `spec: null`, "provider is immutable"},
		{"Machine", netboot, `spec: {host: {netboot: {image: j}}}`, ""},
		{"Machine", netboot, `spec: {host: {netboot: null, azure: {resourceID: r}}}`, "netboot host ownership"},
		{"Machine", azure, `spec: {host: {azure: {resourceID: s}}}`, "resourceID is immutable"},
		{"Machine", external, `spec: {host: {external: {providerID: j}}}`, ""},
		{"Machine", external, `spec: {host: {external: {provider: q}}}`, "provider is immutable"},
		{"Machine", external, `spec: {` + byObject + `}`, "machineRef is immutable"},
		{"Machine", byObject, `spec: {host: {external: {providerID: j}}}`, ""},
		{"Machine", byObject, `spec: {host: {external: {machineRef: null}}}`, "machineRef is immutable"},
		{"Machine", byObject, `spec: {host: {external: {machineRef: {name: b}}}}`, "machineRef is immutable"},
		{"MachineOperation", someOperation, `spec: {operationKind: AgentReset}`, "spec is immutable"},
		{"MachineOperation", someOperation, `spec: {machineRef: other}`, "spec is immutable"},
		{"MachineOperation", someOperation, `spec: {parameters: {a: b}}`, "spec is immutable"},
		{"MachineOperation", someOperation, `spec: null`, "spec: Required value"},
		{"MachineOperation", someOperation, `metadata: {labels: {a: b}}`, ""},
		{"MachineOperation", someOperation, `status: {targets: [{machineRef: a}, {machineRef: b}]}`, ""},
		{"MachineOperation", someOperation, `status: {targets: [{machineRef: a}, {machineRef: a}]}`, "Duplicate value"},
	}
	for owner, spec := range map[string]string{"netboot": netboot, "azure": azure, "external": external} {
		for _, removal := range []string{`spec: {host: {` + owner + `: null}}`, `spec: {host: null}`, `spec: null`} {
			cases = append(cases, transition{"Machine", spec, removal, owner + " host ownership is immutable"})
		}
	}
	for _, tc := range cases {
		err := s.patch(t, s.mustCreate(t, tc.kind, tc.spec), tc.patch)
		wantVerdict(t, fmt.Sprintf("%s {%s} patched with {%s}", tc.kind, tc.spec, tc.patch), err, tc.refusal)
	}
}
