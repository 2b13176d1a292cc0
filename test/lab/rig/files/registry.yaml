version: 0.1
log: {level: warn}
storage:
  filesystem: {rootdirectory: "{{.RegistryDir}}"}
http: {addr: "{{.Registry}}", secret: lab}
