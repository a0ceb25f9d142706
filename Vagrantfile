Vagrant.configure("2") do |config|
  config.vm.box = "debian/bookworm64"
  config.vm.box_check_update = false
  config.vm.hostname = "testbed"
  config.vm.synced_folder ".", "/vagrant", type: "rsync", rsync__exclude: [".git/", ".venv/", "results/"]

  [:virtualbox, :libvirt].each do |provider|
    config.vm.provider provider do |machine|
      machine.cpus = 2
      machine.memory = 2048
    end
  end

  config.vm.provision "shell", privileged: false, inline: <<~SHELL
    set -e
    /vagrant/scripts/setup
    sudo ln -sf /vagrant/.venv/bin/testbed /usr/local/bin/testbed
  SHELL
end
