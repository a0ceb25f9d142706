Vagrant.configure("2") do |config|
  config.vm.box = "debian/bookworm64"
  config.vm.box_check_update = false
  config.vm.hostname = "testbed"
  config.vm.synced_folder ".", "/vagrant", type: "rsync", rsync__exclude: ["/.git/", "/.venv/", "/results/"]
  config.vm.network "forwarded_port", guest: 8642, host: 8642, host_ip: "127.0.0.1"

  [:virtualbox, :libvirt].each do |provider|
    config.vm.provider provider do |machine|
      machine.cpus = 2
      machine.memory = 2048
    end
  end

  config.vm.provision "shell", privileged: false, inline: "/vagrant/scripts/setup openflow"
  config.vm.provision "shell", path: "scripts/vagrant/provision"
  config.vm.post_up_message = "Try: vagrant ssh -c 'testbed run demo'. Reports appear at http://localhost:8642/"
end
