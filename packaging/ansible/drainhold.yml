# Installs and configures drainhold on the group nomad_clients. With --tags roll, it reboots them in turn.
#
#   ansible-playbook -i INVENTORY drainhold.yml -e drainhold_package=/path/to/drainhold.deb
#   ansible-playbook -i INVENTORY drainhold.yml --tags roll
#
# docs/ansible.md has the variables.

- name: Install and configure drainhold
  hosts: nomad_clients
  become: true
  gather_facts: false
  vars:
    staged: "/var/cache/drainhold-package{{ drainhold_package | splitext | last }}"
  tasks:
    - name: Copy the package
      ansible.builtin.copy: {src: "{{ drainhold_package }}", dest: "{{ staged }}", mode: "0644"}

    - name: Install the deb
      ansible.builtin.apt: {deb: "{{ staged }}", dpkg_options: force-confold}
      when: staged.endswith('.deb')

    - name: Install the rpm, which is not signed
      ansible.builtin.dnf: {name: "{{ staged }}", disable_gpg_check: true}
      when: staged.endswith('.rpm')

    - name: Copy the settings, which only root may write
      ansible.builtin.copy: {src: "{{ drainhold_settings }}", dest: /etc/drainhold/drainhold.hcl, owner: root, group: root, mode: "0644"}
      when: drainhold_settings is defined
      register: settings

    - name: Copy the tokens
      ansible.builtin.copy: {src: "{{ drainhold_env }}", dest: /etc/drainhold/drainhold.env, owner: root, group: root, mode: "0600"}
      when: drainhold_env is defined
      no_log: true
      register: tokens

    - name: Check the settings
      ansible.builtin.command: drainhold config validate
      changed_when: false

    - name: Restart the agent, which drains nothing
      ansible.builtin.systemd: {name: drainhold, state: restarted}
      when: settings is changed or tokens is changed

    - name: Wait until a shutdown would be held, be it with warnings
      ansible.builtin.command: drainhold check armed
      register: armed
      until: armed.rc in [0, 1]
      failed_when: armed.rc not in [0, 1]
      changed_when: false
      retries: 30
      delay: 2
      when: not ansible_check_mode

- name: Reboot the nodes in turn
  hosts: nomad_clients
  tags: [never, roll]
  become: true
  gather_facts: false
  serial: "{{ drainhold_serial | default(1) }}"
  any_errors_fatal: true
  vars:
    reboot: "/usr/bin/drainhold reboot {{ drainhold_reboot_flags | default([]) | map('quote') | join(' ') }}"
  tasks:
    - name: Look first
      ansible.builtin.command: "{{ reboot }} -dry-run -json"
      register: plan
      changed_when: false
      check_mode: false

    - name: Drain, reboot, and wait for the next boot
      ansible.builtin.reboot: {reboot_command: "{{ reboot }}", reboot_timeout: 1800}
      when: (plan.stdout | from_json).code | default('') != 'not_required'
      register: rebooted

    - name: Wait until the node is in service and has given its slot back
      ansible.builtin.command: drainhold status -json
      register: status
      until: status.rc == 0 and (status.stdout | from_json).fleet is not defined and (status.stdout | from_json).node.eligible | default(false)
      changed_when: false
      retries: 600
      delay: 3
      when: rebooted is changed and not ansible_check_mode
