# Collects a report from each board, and groups the boards by their faults. The boards need only ssh and a shell.
#
#     ansible-playbook -i INVENTORY collect.yml -e dist=DIRECTORY_OF_THE_BINARIES
#
# reports: where the reports go. cldoctor: the program on this machine. options: more options for `cldoctor report`.

- name: Collect a report from each board
  hosts: all
  gather_facts: false
  ignore_unreachable: true
  vars:
    directory: "{{ reports | default(lookup('env', 'PWD') + '/reports') }}"
  tasks:
    - name: Make the directory for the reports
      ansible.builtin.file: {path: "{{ directory }}", state: directory, mode: "0755"}
      delegate_to: localhost
      become: false
      run_once: true

    # A 64-bit kernel may run a 32-bit system, so the system's own linker decides.
    - name: Choose the binary
      ansible.builtin.raw: >-
        case $(uname -m) in x86_64) name=x86_64 ;;
        *) name=armv7; for file in /lib*/ld-*-aarch64.so.1; do [ -e "$file" ] && name=aarch64; done ;; esac;
        echo "cldoctor-$name"
      register: chosen
      changed_when: false
      failed_when: false

    # This module copies the file, runs it and removes it.
    - name: Run cldoctor
      ansible.builtin.script: >-
        {{ (dist + '/' + chosen.stdout | regex_search('cldoctor-[a-z0-9_-]+')) | quote }} report -o - {{ options | default('') }}
      register: report
      when: chosen.stdout | default('') is search('cldoctor-')
      changed_when: false
      ignore_errors: true

    - name: Save the report
      ansible.builtin.copy:
        content: "{{ report.stdout | string }}"
        dest: "{{ directory }}/{{ inventory_hostname }}.json"
        mode: "0644"
      when: report.rc | default(1) == 0
      delegate_to: localhost
      become: false

- name: Group the boards by their faults
  hosts: localhost
  gather_facts: false
  vars:
    directory: "{{ reports | default(lookup('env', 'PWD') + '/reports') }}"
    boards: "{{ groups['all'] | map('extract', hostvars) | selectattr('chosen', 'defined') }}"
    answered: "{{ boards | selectattr('report.rc', 'defined') | selectattr('report.rc', 'eq', 0) | map(attribute='inventory_hostname') | list }}"
    unreachable: "{{ boards | selectattr('chosen.unreachable', 'defined') | map(attribute='inventory_hostname') | list }}"
    failed: "{{ boards | map(attribute='inventory_hostname') | difference(answered + unreachable) }}"
  tasks:
    # Only this run's reports, so that an old one cannot stand for a board that is gone.
    - name: Run triage
      ansible.builtin.command:
        argv: "{{ [cldoctor | default('cldoctor'), 'triage', '--'] + answered | map('regex_replace', '$', '.json') | list }}"
        chdir: "{{ directory }}"
      register: triage
      when: answered | length > 0
      changed_when: false
      failed_when: triage.rc > 1

    - name: Write triage.txt
      ansible.builtin.copy:
        content: |
          {{ triage.stdout | default('No board gave a report.') }}
          Unreachable: {{ unreachable | join(', ') or 'none' }}
          Reached, but cldoctor did not run: {{ failed | join(', ') or 'none' }}
        dest: "{{ directory }}/triage.txt"
        mode: "0644"

    - name: Show it
      ansible.builtin.debug:
        msg: "{{ lookup('file', directory + '/triage.txt').splitlines() }}"
