# build.sh runs nfpm on this in a staging directory, to which the sources are relative.
name: drainhold
arch: ${ARCH}
platform: linux
version: ${VERSION}
version_schema: none
release: "1"
section: admin
priority: optional
maintainer: ${MAINTAINER}
homepage: https://github.com/drainhold/drainhold
license: Apache-2.0
changelog: changelog.yaml
description: |-
  Drain a Nomad node before its host shuts down
  drainhold drains the local Nomad client, confirms that every allocation has
  really left, and holds the host's shutdown until then. After boot it returns
  the node to service.

contents:
  - {src: bin/drainhold, dst: /usr/bin/drainhold, file_info: &program {mode: 0755}}
  - {dst: /usr/lib/drainhold, type: dir, file_info: &directory {mode: 0755}}
  - {src: bin/drainhold-haproxy, dst: /usr/lib/drainhold/drainhold-haproxy, file_info: *program}

  - {dst: /etc/drainhold, type: dir, file_info: *directory}
  - {src: etc/drainhold.hcl, dst: /etc/drainhold/drainhold.hcl, type: config|noreplace, file_info: &plain {mode: 0644}}
  - {src: etc/drainhold.env, dst: /etc/drainhold/drainhold.env, type: config|noreplace, file_info: {mode: 0600}}

  - {src: systemd/*.service, dst: /usr/lib/systemd/system/, file_info: *plain}
  - {src: systemd/*.timer, dst: /usr/lib/systemd/system/, file_info: *plain}
  - {src: systemd/drainhold.preset, dst: /usr/lib/systemd/system-preset/50-drainhold.preset, file_info: *plain}
  - {src: systemd/logind.conf, dst: /usr/lib/systemd/logind.conf.d/zz-drainhold.conf, file_info: *plain}
  - {dst: /usr/lib/systemd/system/nomad.slice.d, type: dir, file_info: *directory}
  - {src: systemd/nomad.slice.d/drainhold.conf, dst: /usr/lib/systemd/system/nomad.slice.d/drainhold.conf, file_info: *plain}
  - {src: systemd/sysusers.conf, dst: /usr/lib/sysusers.d/drainhold.conf, file_info: *plain}

  - {dst: /usr/share/drainhold, type: dir, file_info: *directory}
  - {dst: /usr/share/drainhold/acl, type: dir, file_info: *directory}
  - {src: acl/*.hcl, dst: /usr/share/drainhold/acl/, file_info: *plain}
  - {dst: /usr/share/drainhold/ansible, type: dir, file_info: *directory}
  - {src: ansible/*.yml, dst: /usr/share/drainhold/ansible/, file_info: *plain}
  - {dst: /usr/share/drainhold/monitoring, type: dir, file_info: *directory}
  - {src: monitoring/*, dst: /usr/share/drainhold/monitoring/, file_info: *plain}

  - {src: man/drainhold.1.gz, dst: /usr/share/man/man1/drainhold.1.gz, packager: deb, file_info: *plain}
  - {src: man/drainhold.1.gz, dst: /usr/share/man/man1/drainhold.1.gz, packager: rpm, type: doc, file_info: *plain}
  - {src: man/drainhold.hcl.5.gz, dst: /usr/share/man/man5/drainhold.hcl.5.gz, packager: deb, file_info: *plain}
  - {src: man/drainhold.hcl.5.gz, dst: /usr/share/man/man5/drainhold.hcl.5.gz, packager: rpm, type: doc, file_info: *plain}
  - {src: completion/drainhold.bash, dst: /usr/share/bash-completion/completions/drainhold, file_info: *plain}
  - {src: completion/drainhold.fish, dst: /usr/share/fish/vendor_completions.d/drainhold.fish, file_info: *plain}
  - {src: completion/drainhold.zsh, dst: /usr/share/zsh/vendor-completions/_drainhold, packager: deb, file_info: *plain}
  - {src: completion/drainhold.zsh, dst: /usr/share/zsh/site-functions/_drainhold, packager: rpm, file_info: *plain}

  - {src: copyright, dst: /usr/share/doc/drainhold/copyright, packager: deb, file_info: *plain}
  - {src: THIRD-PARTY-LICENSES.gz, dst: /usr/share/doc/drainhold/THIRD-PARTY-LICENSES.gz, packager: deb, file_info: *plain}
  - {src: lintian-overrides, dst: /usr/share/lintian/overrides/drainhold, packager: deb, file_info: *plain}
  - {dst: /usr/share/licenses/drainhold, type: dir, packager: rpm, file_info: *directory}
  - {src: LICENSE, dst: /usr/share/licenses/drainhold/LICENSE, packager: rpm, type: license, file_info: *plain}
  - {src: THIRD-PARTY-LICENSES.gz, dst: /usr/share/licenses/drainhold/THIRD-PARTY-LICENSES.gz, packager: rpm, type: license, file_info: *plain}

overrides:
  deb:
    depends: [init-system-helpers (>= 1.52)]
    scripts:
      preinstall: scripts/deb-preinst.sh
      postinstall: scripts/deb-postinst.sh
      preremove: scripts/deb-prerm.sh
      postremove: scripts/deb-postrm.sh
  rpm:
    scripts:
      preinstall: scripts/rpm-pre.sh
      postinstall: scripts/rpm-post.sh
      preremove: scripts/rpm-preun.sh
      postremove: scripts/rpm-postun.sh

deb:
  compression: "@DEB_COMPRESSION@"
rpm:
  compression: "@RPM_COMPRESSION@"
  group: System/Daemons
  buildhost: reproducible
